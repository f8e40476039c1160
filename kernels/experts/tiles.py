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
FEW_ROWS, MANY_ROWS = 16, 128
MOST_SPLITS, LEAST_STEPS_OF_A_SPLIT = 4, 16
# What a multiprocessor's registers hold, if a thread has 128 or all 255.
WARPS_OF_FEW_ROWS, WARPS_OF_MORE_ROWS = 16, 8

# Lowest first. Of those of one height, a chip takes the first that it has room for.
TILES = (
    Tile(FEW_ROWS, 32, 128, 4, 5),
    Tile(64, 128, 64, 4, 4),
    Tile(MANY_ROWS, 256, 64, 8, 4),
    Tile(MANY_ROWS, 128, 64, 8, 4),
)
# A warp has 16 rows of the weight or more to itself, so that each weight is converted once.
INT8_TILES = (Tile(FEW_ROWS, 32, 128, 2, 5), Tile(64, 128, 64, 4, 5), *TILES[2:])


class Groups(NamedTuple):
    """One of a mixture's two matmuls, in one bucket, on one chip."""

    shape: Shape  # of one expert that has every row
    experts: int
    chosen: int
    chip: Chip

    def tile(self) -> Tile:
        """A long product is split if a lone row would leave the GPU idle. A gated one cannot be."""
        shape = self.shape
        wanted = min(shape.rows, UNEVENNESS * shape.rows * self.chosen / self.experts, MANY_ROWS)
        tiles = fitted(INT8_TILES if shape.quantised else TILES, shape, self.chip)
        tile = next(tile for tile in tiles if tile.rows >= wanted)
        if tile.rows > FEW_ROWS or shape.gated:
            return tile
        most = min(MOST_SPLITS, shape.inputs // (LEAST_STEPS_OF_A_SPLIT * tile.depth))
        busy = BUSY_SHARE * self.resident_blocks(tile) * self.chip.multiprocessors
        enough = -(-int(busy) // (self.chosen * self._column_tiles(tile)))
        return tile._replace(splits=max(1, min(enough, most)))

    def grid(self, tile: Tile) -> tuple[int, int]:
        """No more blocks than run at once: most steps have far fewer tiles than a bucket might."""
        pairs = self.shape.rows * self.chosen
        lists = min(self.experts, pairs)  # each may end in a tile with one pair
        most_tiles = (lists + (pairs - lists) // tile.rows) * self._column_tiles(tile)
        at_once = self.resident_blocks(tile) * self.chip.multiprocessors
        return min(most_tiles, max(1, at_once // tile.splits)), tile.splits

    def resident_blocks(self, tile: Tile) -> int:
        """On one multiprocessor."""
        few_rows = tile.rows == FEW_ROWS
        warps = WARPS_OF_FEW_ROWS if few_rows else WARPS_OF_MORE_ROWS
        if few_rows or self.chip.capability < 90:  # mma.sync has its last stage in registers
            tile = tile._replace(stages=tile.stages - 1)
        return min(self.chip.shared_bytes // tile.shared_bytes_for(self.shape), warps // tile.warps)

    def _column_tiles(self, tile: Tile) -> int:
        return -(-self.shape.weight_rows // tile.columns)
