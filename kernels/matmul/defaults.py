"""The tile for a shape that nobody has tuned: the largest that keeps the multiprocessors busy.

Up to 64 rows a matmul takes as long as reading its weights, so what counts is that every
multiprocessor has tens of kilobytes on their way. Above that, larger tiles read less from L2.
The lists for 16 bits were chosen from timings on an H100.

Those for int8 follow from the assembled code, and nobody has timed them. In each of their tiles a
warp has 16 rows of the weight or more to itself, so that Hopper converts each weight once. Reading
at full speed then takes about half of a multiprocessor's instructions, for which it needs 8 warps.
"""

from collections.abc import Iterable, Iterator

from ..step import Chip
from .tile import Shape, Tile

BUSY_SHARE = 0.7
INT8_WARPS = 8  # on a multiprocessor
LEAST_STAGES = 3
LEAST_STEPS_OF_A_SPLIT = 2

SIXTEEN_ROWS = (
    Tile(16, 64, 128, 4, 5),
    Tile(16, 32, 256, 4, 6),
    Tile(16, 32, 256, 4, 5, 2),
    Tile(16, 32, 128, 4, 4, 4),
)
SIXTY_FOUR_ROWS = (
    Tile(64, 128, 64, 4, 4),
    Tile(64, 64, 128, 4, 5),
    Tile(64, 32, 128, 4, 6),
    Tile(64, 32, 128, 4, 5, 4),
)
MANY_ROWS = (
    Tile(128, 256, 64, 8, 3),
    Tile(128, 128, 64, 8, 5),
    Tile(128, 64, 128, 4, 4),
    Tile(64, 64, 128, 4, 5),
    Tile(64, 64, 128, 4, 5, 2),
)
# With two warps, Hopper uses mma.sync, whose weights come to the registers in wider loads.
INT8_SIXTEEN_ROWS = (
    *(Tile(16, 64, 128, 2, 4, splits) for splits in (1, 2, 4, 8)),
    *(Tile(16, 32, 128, 2, 4, splits) for splits in (2, 4)),
)
INT8_SIXTY_FOUR_ROWS = (
    *(Tile(64, 128, 128, 8, 4, splits) for splits in (1, 2, 4)),
    *(Tile(64, 64, 128, 4, 4, splits) for splits in (1, 4)),
)
INT8_MANY_ROWS = (
    Tile(256, 128, 64, 8, 4),
    Tile(128, 128, 64, 8, 5),
    *(Tile(64, 128, 128, 8, 4, splits) for splits in (1, 2)),
)


def default_tile(shape: Shape, chip: Chip) -> Tile:
    def busy(tile: Tile) -> float:
        share = tile.warps / INT8_WARPS if shape.quantised else 1  # of a multiprocessor
        return min(tile.needed(shape) * tile.splits * share, BUSY_SHARE * chip.multiprocessors)

    ladders: tuple[Iterable[Tile], ...] = SIXTEEN_ROWS, SIXTY_FOUR_ROWS, MANY_ROWS
    if shape.quantised:
        ladders = INT8_SIXTEEN_ROWS, INT8_SIXTY_FOUR_ROWS, INT8_MANY_ROWS
    ladder = ladders[0 if shape.rows <= 16 else 1 if shape.rows <= 64 else 2]
    return max(fitted(ladder, shape, chip), key=busy)


def fitted(tiles: Iterable[Tile], shape: Shape, chip: Chip) -> Iterator[Tile]:
    """Those that suit the shape, each with as many of its stages as the chip has room for."""
    for tile in tiles:
        if tile.splits == 1 or shape.inputs >= LEAST_STEPS_OF_A_SPLIT * tile.splits * tile.depth:
            while tile.shared_bytes_for(shape) > chip.shared_bytes and tile.stages > LEAST_STAGES:
                tile = tile._replace(stages=tile.stages - 1)
            if not tile.flaw(shape, chip):
                yield tile
