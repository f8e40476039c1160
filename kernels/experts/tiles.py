"""The tile and the grid of a grouped matmul. They follow from reasoning: nobody has timed them.

An expert's tile should hold all its rows, so that its weights are read once. With few rows it is
also narrow, so that the experts of a single token make enough tiles to fill the bandwidth.
"""

from typing import NamedTuple

from ..matmul.defaults import fitted
from ..matmul.tile import Shape, Tile
from ..step import Chip

# Routing is uneven: a tile has room for this many times an expert's even share of the rows.
UNEVENNESS = 2

SKINNY = Tile(16, 32, 128, 4, 5)
# Lowest first. Of those of one height, a chip takes the first that it has room for.
TILES = (SKINNY, Tile(64, 128, 64, 4, 4), Tile(128, 256, 64, 8, 4), Tile(128, 128, 64, 8, 4))
# What a multiprocessor's registers hold, if a thread has 128 or all 255.
SKINNY_WARPS, OTHER_WARPS = 16, 8


class Groups(NamedTuple):
    """One of a mixture's two matmuls, in one bucket."""

    shape: Shape  # of one expert that has every row
    experts: int
    chosen: int

    def tile(self, chip: Chip) -> Tile:
        rows = self.shape.rows
        wanted = min(rows, UNEVENNESS * rows * self.chosen / self.experts, TILES[-1].rows)
        return next(tile for tile in fitted(TILES, self.shape, chip) if tile.rows >= wanted)

    def blocks(self, tile: Tile, chip: Chip) -> int:
        """No more than run at once, since most steps have far fewer tiles than the bucket might."""
        pairs = self.shape.rows * self.chosen
        lists = min(self.experts, pairs)  # each may end in a tile with one pair
        row_tiles = lists + (pairs - lists) // tile.rows
        most = row_tiles * tile.needed(self.shape._replace(rows=1))
        return min(most, resident_blocks(tile, chip) * chip.multiprocessors)


def resident_blocks(tile: Tile, chip: Chip) -> int:
    """On one multiprocessor."""
    if tile.rows > SKINNY.rows:
        return min(chip.shared_bytes // tile.shared_bytes, OTHER_WARPS // tile.warps)
    buffers = tile._replace(stages=tile.stages - 1)  # its last stage is in registers
    return min(chip.shared_bytes // buffers.shared_bytes, SKINNY_WARPS // tile.warps)
