"""A MixExperts is four launches."""

from ..launches import Argument, Launch, Pointer, launch
from ..matmul.tile import Shape, Tile
from ..operations import Matrix, MixExperts
from ..step import Step, power_of_two, row_stride
from .tiles import Groups

# A warp routes a row. In large buckets the warps of a block pool their atomics, which would queue.
POOLED_WARPS, MOST_UNPOOLED_ROWS = 8, 64
WARP_LANES = 32
LEAST_LISTS = 128  # a thread reads the length of each, so most models share their kernels
COMBINED_COLUMNS, COMBINING_WARPS = 1024, 8


def mix_experts(op: MixExperts, step: Step, tile: Tile | None = None) -> list[Launch]:
    """A `tile` takes the place of the chip's own."""
    mixture = _Mixture(op, step, tile)
    source = step.memory.buffer(op.input)
    return [
        mixture.route(),
        mixture.multiply(source, op.chosen, op.gate_up, mixture.activated),
        mixture.multiply(mixture.activated, 1, op.down, mixture.results),
        mixture.combine(),
    ]


class _Mixture:
    def __init__(self, op: MixExperts, step: Step, tile: Tile | None) -> None:
        self._op, self._step, self._tile = op, step, tile
        self._rows, self._experts = step.bucket.rows(op.input.rows), op.gate_up.experts
        self._row_count = step.scheduler.row_count(op.input.rows)
        self._list_count = max(
            power_of_two(self._experts), LEAST_LISTS
        )  # the spare ones stay empty
        self._list_stride = row_stride(self._rows)  # an expert may be given every row
        scratch, pairs = step.memory.scratch, self._rows * op.chosen
        self._lengths = scratch("expert_list_lengths", "i32", self._list_count)
        self._lists = scratch("expert_lists", "i32", self._experts * self._list_stride)
        self._shares = scratch("expert_shares", "fp32", pairs)
        self.activated = scratch("expert_activated", step.dtype, pairs * row_stride(op.down.inputs))
        self.results = scratch("expert_results", step.dtype, pairs * row_stride(op.output.width))

    def route(self) -> Launch:
        arguments: dict[str, Argument] = {
            "row_count": self._row_count,
            "scores": self._step.memory.buffer(self._op.scores),
            "list_lengths": self._lengths,
            "lists": self._lists,
            "shares": self._shares,
            "experts": self._experts,
            "chosen": self._op.chosen,
            "renormalise": int(self._op.renormalise),
            "score_stride": row_stride(self._experts),
            "list_stride": self._list_stride,
        }
        warps = 1 if self._rows <= MOST_UNPOOLED_ROWS else POOLED_WARPS
        grid = (-(-self._rows // warps),)
        constants = {"ROWS": warps, "EXPERTS": max(power_of_two(self._experts), WARP_LANES)}
        return launch("experts.routing:route", grid, arguments, constants, warps=warps)

    def multiply(
        self, source: Pointer, pairs_per_input: int, weight: Matrix, results: Pointer
    ) -> Launch:
        shape = Shape(self._rows, weight.parts[0].shape[0], weight.inputs, weight.gated)
        groups, chip = Groups(shape, self._experts, self._op.chosen), self._step.chip
        tile = self._tile or groups.tile(chip)
        return launch(
            "experts.grouped:grouped_matmul",
            (groups.blocks(tile, chip),),
            {
                "list_lengths": self._lengths,
                "lists": self._lists,
                "input": source,
                "weight": self._step.memory.weight(weight),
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
                "RAGGED": shape.inputs % tile.depth != 0,
                "GATED": shape.gated,
            },
            warps=tile.warps,
            stages=tile.stages,
        )

    def combine(self) -> Launch:
        stride = row_stride(self._op.output.width)
        arguments: dict[str, Argument] = {
            "row_count": self._row_count,
            "results": self.results,
            "shares": self._shares,
            "list_lengths": self._lengths,
            "output": self._step.memory.buffer(self._op.output),
            "list_count": self._list_count,
            "chosen": self._op.chosen,
            "stride": stride,
        }
        grid = (self._rows, -(-stride // COMBINED_COLUMNS))
        constants = {"TILE": COMBINED_COLUMNS}
        return launch("experts.routing:combine", grid, arguments, constants, warps=COMBINING_WARPS)
