"""The tiles that are worth timing for a shape, the likeliest first."""

from collections.abc import Iterator

from ....kernels.matmul.defaults import default_tile, fitted
from ....kernels.matmul.tile import Shape, Tile
from ....kernels.step import Chip

# Each list is for shapes of up to so many rows, and the last for all larger ones too.
UNSPLIT = {
    16: [
        Tile(16, 64, 128, 4, 4),
        Tile(16, 32, 256, 4, 4),
        Tile(16, 32, 128, 4, 6),
        Tile(16, 64, 256, 4, 4),
        Tile(16, 128, 128, 4, 4),
        Tile(16, 32, 512, 4, 4),
    ],
    64: [
        Tile(64, 64, 128, 4, 6),
        Tile(64, 128, 64, 4, 4),
        Tile(64, 128, 128, 4, 4),
        Tile(64, 64, 64, 4, 6),
        Tile(64, 32, 128, 4, 6),
        Tile(64, 256, 64, 8, 5),
    ],
    1024: [
        Tile(128, 256, 64, 8, 4),
        Tile(128, 128, 64, 8, 5),
        Tile(128, 128, 64, 4, 3),
        Tile(256, 128, 64, 8, 4),
        Tile(64, 128, 128, 4, 4),
        Tile(128, 64, 64, 4, 6),
        Tile(64, 64, 128, 4, 3),
        Tile(128, 128, 32, 4, 4),
    ],
}
INT8_UNSPLIT = {
    16: [
        Tile(16, 64, 128, 2, 4),
        Tile(16, 64, 256, 2, 3),
        Tile(16, 32, 256, 2, 4),
        Tile(16, 128, 128, 4, 4),
        Tile(16, 64, 256, 4, 4),
        Tile(16, 128, 256, 8, 4),
    ],
    64: [
        Tile(64, 128, 128, 8, 3),
        Tile(64, 128, 64, 4, 5),
        Tile(64, 128, 128, 8, 6),
        Tile(64, 64, 128, 4, 4),
        Tile(64, 256, 64, 8, 5),
    ],
    1024: [
        Tile(256, 128, 64, 8, 5),
        Tile(128, 256, 64, 8, 4),
        Tile(128, 128, 128, 8, 4),
        Tile(128, 128, 64, 8, 3),
        Tile(256, 64, 64, 4, 3),
        Tile(64, 128, 64, 4, 4),
        Tile(128, 64, 64, 4, 4),
    ],
}


def candidates(shape: Shape, chip: Chip, most: int) -> list[Tile]:
    """The default comes first."""
    others = fitted(_with_splits(shape, chip), shape, chip)
    return list(dict.fromkeys([default_tile(shape, chip), *others]))[:most]


def _with_splits(shape: Shape, chip: Chip) -> Iterator[Tile]:
    """A tile that leaves multiprocessors idle is also split, to give each one block or two."""
    lists = INT8_UNSPLIT if shape.quantised else UNSPLIT
    for tile in lists[min((n for n in lists if shape.rows <= n), default=max(lists))]:
        each = 2 if tile.warps == 2 else 1  # two such blocks count as one
        for blocks in (0, chip.multiprocessors, 2 * chip.multiprocessors):
            fitting = [n for n in (2, 4, 8) if n * tile.needed(shape) <= each * blocks]
            yield tile._replace(splits=max(fitting, default=1))
