"""The tile and the grid of a grouped matmul. They follow from reasoning: nobody has timed them.

An expert's tile should hold all its rows, so that its weights are read once. With few rows it is
also narrow, so that the experts of a single token make enough tiles to fill the bandwidth.
"""

from typing import NamedTuple

from ..matmul.defaults import BUSY_SHARE, fitted
from ..matmul.tile import Shape, Tile
from ..step import Chip

# Routing is uneven: a tile has room for this many times an expert's even share of the rows.
UNEVENNESS = 2
# So that the registers hold them, of the tiles below.
MOST_RESIDENT_WARPS = {16: 16, 64: 8, 128: 8}

LADDERS = {
    16: (Tile(16, 32, 128, 4, 4),),
    64: (Tile(64, 128, 64, 4, 4), Tile(64, 64, 128, 4, 3)),
    128: (Tile(128, 256, 64, 8, 4), Tile(128, 128, 64, 8, 4)),
}


class Groups(NamedTuple):
    """One of a mixture's two matmuls, in one bucket."""

    shape: Shape  # of one expert that has every row
    experts: int
    chosen: int

    def most_tiles(self, tile: Tile) -> int:
        """Every list may end in a tile with one pair."""
        pairs = self.shape.rows * self.chosen
        used = min(self.experts, pairs)
        return (used + (pairs - used) // tile.rows) * tile.needed(self.shape._replace(rows=1))


def tile_of(groups: Groups, chip: Chip) -> Tile:
    def blocks(tile: Tile) -> float:
        return min(groups.most_tiles(tile), BUSY_SHARE * chip.multiprocessors)

    rows = groups.shape.rows
    wanted = min(rows, UNEVENNESS * rows * groups.chosen / groups.experts)
    height = next((height for height in LADDERS if height >= wanted), max(LADDERS))
    return max(fitted(LADDERS[height], groups.shape, chip), key=blocks)


def blocks_of(groups: Groups, tile: Tile, chip: Chip) -> int:
    """No more than can run at once, since most steps have far fewer tiles than the bucket might."""
    resident = min(
        chip.shared_bytes // tile.shared_bytes, MOST_RESIDENT_WARPS[tile.rows] // tile.warps
    )
    return min(groups.most_tiles(tile), resident * chip.multiprocessors)
