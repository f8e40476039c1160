"""The tile table: what `hostless tune` measured on this kind of GPU, or else the defaults.

Every later release must read this file, one for each GPU name. Of two entries for a shape the
later counts, and keys that are not shown here are ignored.

    {"format": 1, "matmuls": [
      {"shape": {"rows": 16, "outputs": 4096, "inputs": 4096, "gated": false},
       "tile": {"rows": 16, "columns": 32, "depth": 256, "warps": 4, "stages": 4, "splits": 1}}
    ]}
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
from typing import Any, TypeVar

from ..errors import HostlessError
from ..nic.user_folders import config_home
from .matmul.defaults import default_tile
from .matmul.tile import Shape, Tile
from .step import Chip

log = logging.getLogger(__name__)

FORMAT = 1
LARGEST_FILE = 16 * 2**20

Record = TypeVar("Record", Shape, Tile)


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
        entries = [entry for entry in _entries_to_keep(path) if _shape_or_none(entry) not in tiles]
        entries += [{"shape": key._asdict(), "tile": tile._asdict()} for key, tile in tiles.items()]
        lines = ",".join(f"\n  {json.dumps(entry)}" for entry in entries)
        _replace(path.resolve(), f'{{"format": {FORMAT}, "matmuls": [{lines}\n]}}\n')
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
        entries = _entries(path)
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
    for number, entry in enumerate(entries, 1):
        name = f"entry {number}"
        try:
            shape = _record(entry, "shape", Shape)
            name += f" ({shape})"
            tile = _record(entry, "tile", Tile)
            if flaw := tile.flaw(shape, chip):
                raise _DamageError(flaw)
            tiles[shape] = tile
        except _DamageError as error:
            log.warning("Using the default for %s of %s: %s. Mend or delete it", name, path, error)
    if tiles:
        log.info("Read %d tuned tiles from %s", len(tiles), path)
    return tiles


def _entries(path: Path) -> list[Any]:
    try:
        with path.open("rb") as file:
            table = json.loads(file.read(LARGEST_FILE))  # which tells the encoding, BOM or not
    except (FileNotFoundError, NotADirectoryError):
        return []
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
    return list(table["matmuls"])


def _entries_to_keep(path: Path) -> list[Any]:
    try:
        return _entries(path)
    except _DamageError as error:
        aside = path.replace(path.with_suffix(".damaged"))
        log.warning("Moved the tile table to %s, as %s", aside, error)
        return []


def _record(entry: Any, key: str, kind: type[Record]) -> Record:
    given = entry.get(key) if isinstance(entry, dict) else None
    if not isinstance(given, dict):
        raise _DamageError(f'it has no object "{key}"')
    values: list[Any] = []
    for name, wanted in kind.__annotations__.items():
        if name not in given:
            raise _DamageError(f'its {key} has no "{name}"')
        values.append(given[name] if wanted is bool else _whole(given[name]))
        if not isinstance(values[-1], wanted):
            expected = "true or false" if wanted is bool else "a whole number above 0"
            raise _DamageError(
                f"its {key}'s {name} is {json.dumps(given[name]):.40}, not {expected}"
            )
    return kind(*values)


def _whole(value: Any) -> int | None:
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole and value > 0 else None


def _shape_or_none(entry: Any) -> Shape | None:
    with suppress(_DamageError):
        return _record(entry, "shape", Shape)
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
