"""The tile table: what `hostless tune` measured on this kind of GPU, or else the defaults.

Every later release must read this file, one for each GPU name. Of two entries for a shape the
later counts, and keys that are not shown here are ignored.

    {"format": 1, "matmuls": [
      {"shape": {"rows": 16, "outputs": 4096, "inputs": 4096, "gated": false},
       "tile": {"rows": 16, "columns": 32, "depth": 256, "warps": 4, "stages": 4, "splits": 1}}
    ]}

Tiles for int8 weights are in a list of the same form, "int8_matmuls", which may be absent. A
release that does not know it ignores it, and so cannot take its tiles for 16-bit ones.
"""

import json
import logging
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import HostlessError
from ..nic.user_folders import config_home
from .matmul.defaults import default_tile
from .matmul.tile import Shape, Tile
from .step import Chip

log = logging.getLogger(__name__)

FORMAT = 1
LISTS = {"matmuls": False, "int8_matmuls": True}  # whether their shapes are quantised
LARGEST_FILE = 16 * 2**20

SHAPE_FIELDS = {name: kind for name, kind in Shape.__annotations__.items() if name != "quantised"}


class _DamageError(Exception):
    pass


def tile_for(shape: Shape, chip: Chip) -> Tile:
    return _tuned(table_path(chip), chip).get(shape) or default_tile(shape, chip)


def table_path(chip: Chip) -> Path:
    return config_home() / "tiles" / (re.sub(r"[^A-Za-z0-9]+", "-", chip.name) + ".json")


def save(chip: Chip, tiles: Mapping[Shape, Tile]) -> Path:
    """Replaces the entries of these shapes, and keeps all others as they are."""
    path = table_path(chip)
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the cluster key's too
        path.parent.mkdir(exist_ok=True)
        text = f'{{"format": {FORMAT}'
        for key, kept in _lists_to_keep(path).items():
            entries = [entry for entry in kept if _shape_or_none(entry, key) not in tiles]
            entries += [_entry(*new) for new in tiles.items() if new[0].quantised == LISTS[key]]
            if entries or key == "matmuls":
                lines = ",".join(f"\n  {json.dumps(entry)}" for entry in entries)
                text += f', "{key}": [{lines}\n]'
        _replace(path.resolve(), text + "}\n")
    except OSError as error:
        raise HostlessError(
            f"Cannot write the tile table {path} ({error.strerror}); "
            "set XDG_CONFIG_HOME to a folder that can be written."
        ) from error
    _tuned.cache_clear()
    return path


@cache  # so that the memory plan and the graphs see the same table
def _tuned(path: Path, chip: Chip) -> dict[Shape, Tile]:
    try:
        lists = _lists(path)
    except (OSError, _DamageError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        log.warning(
            "Using the default tiles: %s cannot be read (%s). Run `hostless tune`", path, cause
        )
        return {}
    except HostlessError as error:
        log.warning("Using the default tiles. %s", error)
        return {}
    tiles = {}
    numbered = ((key, *each) for key in lists for each in enumerate(lists[key], 1))
    for key, number, entry in numbered:
        name = f"{'int8 ' * LISTS[key]}entry {number}"
        try:
            shape = _shape(entry, key)
            name += f" ({shape})"
            tile = Tile(**_fields(entry, "tile", Tile.__annotations__))
            if flaw := tile.flaw(shape, chip):
                raise _DamageError(flaw)
            tiles[shape] = tile
        except _DamageError as error:
            log.warning("Using the default for %s of %s: %s. Mend or delete it", name, path, error)
    if tiles:
        log.info("Read %d tuned tiles from %s", len(tiles), path)
    return tiles


def _lists(path: Path) -> dict[str, list[Any]]:
    try:
        with path.open("rb") as file:
            table = json.loads(file.read(LARGEST_FILE))  # which tells the encoding, BOM or not
    except (FileNotFoundError, NotADirectoryError):
        return {key: [] for key in LISTS}
    except (ValueError, RecursionError) as error:
        raise _DamageError(f"it is not JSON: {error}") from error
    version = _whole(table.get("format")) if isinstance(table, dict) else None
    if version is not None and version > FORMAT:
        raise HostlessError(
            f"The tile table {path} has format {version} and this release knows {FORMAT}; "
            "upgrade Hostless, or delete that file."
        )
    if version != FORMAT or not isinstance(table.get("matmuls"), list):
        raise _DamageError(f'it lacks "format": {FORMAT} or the list "matmuls"')
    if not isinstance(table.setdefault("int8_matmuls", []), list):
        raise _DamageError('its "int8_matmuls" is not a list')
    return {key: table[key] for key in LISTS}


def _lists_to_keep(path: Path) -> dict[str, list[Any]]:
    try:
        return _lists(path)
    except _DamageError as error:
        aside = path.replace(path.with_suffix(".damaged"))
        log.warning("Moved the tile table to %s, as %s", aside, error)
        return {key: [] for key in LISTS}


def _entry(shape: Shape, tile: Tile) -> dict[str, Any]:
    return {"shape": {name: getattr(shape, name) for name in SHAPE_FIELDS}, "tile": tile._asdict()}


def _shape(entry: Any, list_key: str) -> Shape:
    return Shape(**_fields(entry, "shape", SHAPE_FIELDS), quantised=LISTS[list_key])


def _fields(entry: Any, key: str, types: Mapping[str, type]) -> dict[str, Any]:
    given = entry.get(key) if isinstance(entry, dict) else None
    if not isinstance(given, dict):
        raise _DamageError(f'it has no object "{key}"')
    values = {}
    for name, wanted in types.items():
        if name not in given:
            raise _DamageError(f'its {key} has no "{name}"')
        values[name] = given[name] if wanted is bool else _whole(given[name])
        if not isinstance(values[name], wanted):
            expected = "true or false" if wanted is bool else "a whole number above 0"
            raise _DamageError(
                f"its {key}'s {name} is {json.dumps(given[name]):.40}, not {expected}"
            )
    return values


def _whole(value: Any) -> int | None:
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole and value > 0 else None


def _shape_or_none(entry: Any, list_key: str) -> Shape | None:
    with suppress(_DamageError):
        return _shape(entry, list_key)
    return None


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("x") as file:
            print(text, end="", file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
