"""A mixture of experts against torch: the rules of routing, lists of any length, and each tile."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import torch
from torch.nn.functional import silu

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.experts.launches import mix_experts
from ....kernels.experts.tiles import INT8_TILES, TILES
from ....kernels.matmul.defaults import fitted
from ....kernels.matmul.tile import Shape, Tile
from ....kernels.operations import Buffer, Matrix, MixExperts, Rows, Tensor
from ....kernels.step import Bucket, Chip
from ..batch import Batch, Run
from ..rig import Mismatch, Rig, compare

# The activations and each expert's result are rounded to 16 bits, and the reference rounds nothing.
TOLERANCES = {"bf16": 2**-6, "fp16": 2**-9}
# So few that a block takes several tiles, of several experts.
MULTIPROCESSORS = 1

Scores = Callable[[torch.Tensor], torch.Tensor]  # is given random ones


def mixture_operation(
    experts: int, chosen: int, hidden: int, intermediate: int, rows: Rows = Rows.TOKENS
) -> MixExperts:
    def matrix(parts: tuple[str, ...], shape: tuple[int, int]) -> Matrix:
        tensors = (Tensor(f"{n}.{part}", shape) for n in range(experts) for part in parts)
        return Matrix(tuple(tensors), len(parts) > 1, experts)

    return MixExperts(
        Buffer("normed", hidden, rows),
        Buffer("expert_scores", experts, rows),
        matrix(("gate", "up"), (intermediate, hidden)),
        matrix(("down",), (hidden, intermediate)),
        Buffer("residual", hidden, rows),
        chosen,
        renormalise=True,
    )


def routed(op: MixExperts, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's experts, and their shares."""
    best = scores.sort(dim=1, descending=True, stable=True).indices[:, : op.chosen]
    shares = scores.double().softmax(1).gather(1, best)
    return best, shares / shares.sum(1, keepdim=True) if op.renormalise else shares


def mixed(
    op: MixExperts,
    values: torch.Tensor,
    scores: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
) -> torch.Tensor:
    """What is added to the output. The weights are [expert][output][input]."""
    best, shares = routed(op, scores)
    sums = torch.zeros(len(values), op.output.width, dtype=torch.float64)
    for expert in set(best.flatten().tolist()):
        rows, ranks = (best == expert).nonzero(as_tuple=True)
        gate, up = (values[rows].double() @ gate_up[expert].double().T).chunk(2, dim=1)
        sums[rows] += shares[rows, ranks, None] * ((silu(gate) * up) @ down[expert].double().T)
    return sums


@dataclass(frozen=True)
class Mixture:
    """It runs twice, and the second finds the lists that the first has left."""

    rows: int
    experts: int = 6
    chosen: int = 3
    hidden: int = 64
    intermediate: int = 40
    dtype: str = "fp16"
    renormalise: bool = True
    scores: Scores = torch.clone
    kind: Rows = Rows.TOKENS
    tile: Tile | None = None
    quantised: bool = False
    runs: int = 2

    def __call__(self, gpu: Gpu) -> float:
        op = self.operation()
        with self.rig(gpu) as rig:
            launches, errors = mix_experts(op, rig.step, self.tile), []
            for seed in range(self.runs):
                expected = self.fill(rig, op, seed)
                rig.run(launches)
                errors.append(self._check(rig.get(op.output, unused_rows=True), expected))
            return max(errors)

    def operation(self) -> MixExperts:
        op = mixture_operation(self.experts, self.chosen, self.hidden, self.intermediate, self.kind)
        gate_up, down = (replace(each, quantised=self.quantised) for each in (op.gate_up, op.down))
        return replace(op, gate_up=gate_up, down=down, renormalise=self.renormalise)

    def rig(self, gpu: Gpu) -> Rig:
        wanted = self.rows if self.kind is Rows.LOGITS else 0
        batch = Batch([Run(count=self.rows + 2 * (self.kind is Rows.LOGITS), logit_rows=wanted)])
        most = -(-(batch.tokens + 1) // 16) * 16
        chip = replace(gpu.chip, multiprocessors=MULTIPROCESSORS)
        return Rig(gpu, batch, dtype=self.dtype, bucket=Bucket(most, 1, most, False), chip=chip)

    def fill(self, rig: Rig, op: MixExperts, seed: int) -> torch.Tensor:
        """Puts random operands in place, and returns what the output should be."""
        generator = torch.Generator().manual_seed(seed)

        def random(*size: int) -> torch.Tensor:
            return torch.randn(size, generator=generator)

        def weights(matrix: Matrix) -> torch.Tensor:
            drawn = random(self.experts * matrix.expert_rows, matrix.inputs) / matrix.inputs**0.5
            rig.put(matrix, drawn)
            return rig.as_stored(matrix, drawn).to(rig.dtype).view(self.experts, -1, matrix.inputs)

        rig.put(op.input, values := random(self.rows, self.hidden).to(rig.dtype))
        rig.put(op.scores, scores := self.scores(random(self.rows, self.experts)))
        rig.put(op.output, residual := random(self.rows, self.hidden))
        return residual + mixed(op, values, scores, weights(op.gate_up), weights(op.down))

    def _check(self, output: torch.Tensor, expected: torch.Tensor) -> float:
        if not output[self.rows :].isnan().all():
            raise Mismatch("a row past the step's count was written")
        output, spoiled = output[: self.rows], expected.isnan().any(1)
        if not output[spoiled].isnan().all():
            raise Mismatch("a row with a NaN score has an output that is not NaN")
        return compare(output[~spoiled], expected[~spoiled], TOLERANCES[self.dtype])


def _ties(scores: torch.Tensor) -> torch.Tensor:
    """Few values, with zeros of both signs."""
    return (0.7 * scores).round()


def _not_finite(scores: torch.Tensor) -> torch.Tensor:
    scores[0] = math.nan
    scores[2, 4] = math.nan
    scores.view(torch.int32)[3, 1] = -1  # a NaN with its sign set
    scores[5, :-1] = -math.inf
    scores[6] -= 1e4
    scores[8] *= 1e30
    return scores


def _crowded(scores: torch.Tensor) -> torch.Tensor:
    """The last expert gets every row, and the second none."""
    scores[:, -1], scores[:, 1] = 4, -9
    return scores


def tile_mixtures(chip: Chip, quantised: bool = False) -> list[Mixture]:
    """The chip's tiles, on a list of two tiles and matrices that just go round the pipeline."""
    tiles = fitted(INT8_TILES if quantised else TILES, Shape(1, 1, 1, False, quantised), chip)
    return [
        Mixture(
            rows=tile.rows + 3,
            experts=2,
            chosen=1,
            hidden=tile.depth * (tile.stages + 1),
            intermediate=tile.depth * (tile.stages + 1),
            dtype="bf16",
            scores=_crowded,
            tile=tile,
            quantised=quantised,
            runs=1,
        )
        for tile in (next(alike) for _, alike in groupby(tiles, lambda tile: tile.rows))
    ]


def every_tile(gpu: Gpu, quantised: bool) -> float:
    return max(mixture(gpu) for mixture in tile_mixtures(gpu.chip, quantised))


CASES: dict[str, Callable[[Gpu], float]] = {
    "one row": Mixture(1),
    "no rows": Mixture(0, kind=Rows.LOGITS),
    "logit rows": Mixture(5, kind=Rows.LOGITS),
    "ties": Mixture(15, scores=_ties),
    "scores that are not finite": Mixture(10, scores=_not_finite),
    "shares of all the scores": Mixture(10, scores=_not_finite, renormalise=False),
    "every expert is chosen": Mixture(3, chosen=6),
    "long and empty lists": Mixture(97, scores=_crowded, tile=TILES[0]),
    "ragged and wide": Mixture(2, experts=3, chosen=2, hidden=1030, intermediate=21, runs=1),
    "split": Mixture(4, intermediate=400, tile=TILES[0]._replace(splits=3)),
    "8 of 128": Mixture(3, experts=128, chosen=8, hidden=32, intermediate=8),
    "int8": Mixture(9, quantised=True),
    "every tile": partial(every_tile, quantised=False),
    "every tile in int8": partial(every_tile, quantised=True),
}
