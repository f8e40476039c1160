"""A MixExperts is four launches."""

from ..launches import Argument, Launch, Pointer, launch
from ..matmul.tile import Shape, Tile
from ..operations import Matrix, MixExperts
from ..step import Chip, Step, power_of_two, row_stride
from .tiles import Groups

# A warp routes a row. In large buckets the warps of a block pool their atomics, which would queue.
POOLED_WARPS, MOST_UNPOOLED_ROWS = 8, 64
WARP_LANES = 32
LEAST_LISTS = 128  # a thread reads the length of each, so most models share their kernels
COMBINED_COLUMNS, COMBINING_WARPS = 1024, 8


def mix_experts(op: MixExperts, step: Step, tile: Tile | None = None) -> list[Launch]:
    """A `tile` takes the place of the chip's own. Its splits apply to `down` alone."""
    mixture = _Mixture(op, step)
    up, down = (groups_of(op, each, mixture.rows, step.chip) for each in (op.gate_up, op.down))
    up_tile, down_tile = (tile._replace(splits=1), tile) if tile else (up.tile(), down.tile())
    source, scratch = step.memory.buffer(op.input), step.memory.scratch
    pairs, splits = mixture.rows * op.chosen, down_tile.splits
    activated = scratch("expert_activated", step.dtype, pairs * row_stride(op.down.inputs))
    results = scratch("expert_results", step.dtype, pairs * splits * row_stride(op.output.width))
    return [
        mixture.route(),
        mixture.multiply(up, up_tile, source, op.chosen, op.gate_up, activated),
        mixture.multiply(down, down_tile, activated, 1, op.down, results),
        mixture.combine(results, splits),
    ]


def groups_of(op: MixExperts, weight: Matrix, rows: int, chip: Chip) -> Groups:
    outputs, inputs = weight.parts[0].shape
    shape = Shape(rows, outputs, inputs, weight.gated, weight.quantised)
    return Groups(shape, weight.experts, op.chosen, chip)


class _Mixture:
    def __init__(self, op: MixExperts, step: Step) -> None:
        self._op, self._memory, self._experts = op, step.memory, op.gate_up.experts
        self.rows = step.bucket.rows(op.input.rows)
        self._row_count = step.scheduler.row_count(op.input.rows)
        self._list_count = max(power_of_two(self._experts), LEAST_LISTS)  # spare ones stay empty
        self._list_stride = row_stride(self.rows)  # an expert may be given every row
        scratch = step.memory.scratch
        self._lengths = scratch("expert_list_lengths", "i32", self._list_count)
        self._lists = scratch("expert_lists", "i32", self._experts * self._list_stride)
        self._shares = scratch("expert_shares", "fp32", self.rows * op.chosen)

    def route(self) -> Launch:
        arguments: dict[str, Argument] = {
            "row_count": self._row_count,
            "scores": self._memory.buffer(self._op.scores),
            "list_lengths": self._lengths,
            "lists": self._lists,
            "shares": self._shares,
            "experts": self._experts,
            "chosen": self._op.chosen,
            "renormalise": int(self._op.renormalise),
            "score_stride": row_stride(self._experts),
            "list_stride": self._list_stride,
        }
        warps = 1 if self.rows <= MOST_UNPOOLED_ROWS else POOLED_WARPS
        grid = (-(-self.rows // warps),)
        constants = {"ROWS": warps, "EXPERTS": max(power_of_two(self._experts), WARP_LANES)}
        return launch("experts.routing:route", grid, arguments, constants, warps=warps)

    def multiply(
        self,
        groups: Groups,
        tile: Tile,
        source: Pointer,
        pairs_per_input: int,
        weight: Matrix,
        results: Pointer,
    ) -> Launch:
        shape = groups.shape
        return launch(
            "experts.grouped:grouped_matmul",
            groups.grid(tile),
            {
                "list_lengths": self._lengths,
                "lists": self._lists,
                "input": source,
                "weight": self._memory.weight(weight),
                "results": results,
                "pairs_per_input": pairs_per_input,
                "outputs": shape.outputs,
                "inputs": shape.inputs,
                "list_stride": self._list_stride,
                "input_stride": row_stride(shape.inputs),
                "output_stride": row_stride(shape.outputs),
            },
            {
                "LISTS": self._list_count,
                "ROWS": tile.rows,
                "COLUMNS": tile.columns,
                "DEPTH": tile.depth,
                "SPLITS": tile.splits,
                "RAGGED": shape.inputs % tile.depth != 0,
                "GATED": shape.gated,
            },
            warps=tile.warps,
            stages=tile.stages,
        )

    def combine(self, results: Pointer, splits: int) -> Launch:
        stride = row_stride(self._op.output.width)
        arguments: dict[str, Argument] = {
            "row_count": self._row_count,
            "results": results,
            "shares": self._shares,
            "list_lengths": self._lengths,
            "output": self._memory.buffer(self._op.output),
            "list_count": self._list_count,
            "chosen": self._op.chosen,
            "stride": stride,
        }
        grid = (self.rows, -(-stride // COMBINED_COLUMNS))
        constants = {"TILE": COMBINED_COLUMNS, "SPLITS": splits}
        return launch("experts.routing:combine", grid, arguments, constants, warps=COMBINING_WARPS)
