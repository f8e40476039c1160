"""The tile shapes of attention, by head width and by the shared memory that a chip has."""

from typing import NamedTuple

from ...errors import HostlessError
from ..step import Chip, power_of_two

MAX_HEAD_WIDTH = 256
DECODE_ROWS = 16
_ELEMENT_BYTES = 2
_REDUCTION_BYTES = 2048


class Tile(NamedTuple):
    rows: int  # queries
    keys: int
    warps: int
    stages: int

    def shared_bytes(self, columns: int) -> int:
        """An upper bound: the queries, and each stage's keys and values."""
        rows = self.rows + 2 * self.stages * self.keys
        return rows * columns * _ELEMENT_BYTES + _REDUCTION_BYTES


# By the head's width as a power of two. The first that fits is taken.
_DECODE_TILES = {
    16: [Tile(DECODE_ROWS, 64, 4, 3)],
    32: [Tile(DECODE_ROWS, 64, 4, 3)],
    64: [Tile(DECODE_ROWS, 128, 4, 3), Tile(DECODE_ROWS, 64, 4, 3)],
    128: [Tile(DECODE_ROWS, 64, 4, 3), Tile(DECODE_ROWS, 32, 4, 3)],
    256: [Tile(DECODE_ROWS, 32, 4, 3), Tile(DECODE_ROWS, 32, 4, 2)],
}
_PROMPT_TILES = {
    16: [Tile(64, 64, 4, 3)],
    32: [Tile(64, 64, 4, 3)],
    64: [Tile(128, 64, 8, 3)],
    128: [Tile(128, 32, 8, 3)],
    256: [Tile(32, 32, 4, 3), Tile(32, 32, 4, 2)],
}
# Hopper's and Blackwell's tensor cores read shared memory, which leaves registers for more.
_LARGE_TILE_CAPABILITIES = range(90, 110)
_LARGE_PROMPT_TILES = _PROMPT_TILES | {
    128: [Tile(128, 64, 8, 3), *_PROMPT_TILES[128]],
    256: [Tile(64, 32, 8, 3), *_PROMPT_TILES[256]],
}


def tile_columns(width: int) -> int:
    if width > MAX_HEAD_WIDTH or width % 2:
        raise HostlessError(
            f"the CUDA device needs an even head width of at most {MAX_HEAD_WIDTH}, "
            f"and this model's is {width}; use another model"
        )
    return max(power_of_two(width), 16)


def decode_tile(width: int, chip: Chip) -> Tile:
    return _first_that_fits(_DECODE_TILES, width, chip)


def prompt_tile(width: int, chip: Chip) -> Tile:
    large = chip.capability in _LARGE_TILE_CAPABILITIES
    return _first_that_fits(_LARGE_PROMPT_TILES if large else _PROMPT_TILES, width, chip)


def _first_that_fits(table: dict[int, list[Tile]], width: int, chip: Chip) -> Tile:
    columns = tile_columns(width)
    for tile in table[columns]:
        if tile.shared_bytes(columns) <= chip.shared_bytes:
            return tile
    raise HostlessError(
        f"heads of width {width} need {tile.shared_bytes(columns)} bytes of shared memory, "
        f"and {chip.name} has {chip.shared_bytes}; use another GPU or --device cpu"
    )
