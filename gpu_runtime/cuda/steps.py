"""Lowers a model for each bucket: once to learn the sizes of its buffers, and once for real."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...kernels import operations as ops
from ...kernels.launches import ELEMENT_BYTES, Launch, Pointer
from ...kernels.lowering import lower
from ...kernels.step import Bucket, Chip, SchedulerView, Step, row_stride
from ..models.load import Model
from ..models.weight_reader import Weight
from .loops import buckets, scheduler_view
from .weights import ELEMENTS, WeightLayout

MADE_UP_ADDRESS = 2**40

Area = ops.Buffer | str  # a string names a scratch area


@dataclass(frozen=True)
class Addresses:
    weights: int
    kv_pool: int
    scheduler: SchedulerView
    area: Callable[[Area, int], int]  # is told how many bytes of it will be used


class Steps:
    def __init__(self, model: Model, weights: WeightLayout, chip: Chip) -> None:
        self._model, self._weights, self._chip = model, weights, chip

    def area_bytes(self, config: Any) -> dict[Area, int]:
        """Only the kernels know what scratch they need, so this lowers with made-up addresses."""
        sizes: dict[Area, int] = {}

        def note(area: Area, size: int) -> int:
            sizes[area] = max(size, sizes.get(area, 0))
            return MADE_UP_ADDRESS

        view = scheduler_view(config, MADE_UP_ADDRESS)
        self.lower(config, Addresses(MADE_UP_ADDRESS, MADE_UP_ADDRESS, view, note))
        return sizes

    def lower(self, config: Any, addresses: Addresses) -> dict[Bucket, list[Launch]]:
        program = self._model.program
        launches = {}
        for bucket in buckets(config):
            step = Step(
                chip=self._chip,
                bucket=bucket,
                dtype=ELEMENTS[self._weights.dtype],
                layers=program.layers,
                heads=program.heads,
                vocab_size=config.vocab_size,
                max_length=config.max_length,
                memory=_StepMemory(program, bucket, self._weights, addresses),
                scheduler=addresses.scheduler,
                kv_pool=Pointer(addresses.kv_pool, ELEMENTS[self._weights.dtype]),
            )
            launches[bucket] = [each for op in program.operations for each in lower(op, step)]
        return launches


class _StepMemory:
    def __init__(
        self, program: ops.StepProgram, bucket: Bucket, weights: WeightLayout, addresses: Addresses
    ) -> None:
        self._bucket, self._weights, self._addresses = bucket, weights, addresses
        self._in_float32 = float32_buffers(program)

    def buffer(self, buffer: ops.Buffer) -> Pointer:
        element = "fp32" if buffer in self._in_float32 else ELEMENTS[self._weights.dtype]
        count = self._bucket.rows(buffer.rows) * row_stride(buffer.width)
        return self._pointer(buffer, element, count)

    def weight(self, weight: Weight) -> Pointer:
        return self._weights.pointer(weight, self._addresses.weights)

    def scratch(self, name: str, element: str, count: int) -> Pointer:
        return self._pointer(name, element, count)

    def _pointer(self, area: Area, element: str, count: int) -> Pointer:
        return Pointer(self._addresses.area(area, count * ELEMENT_BYTES[element]), element)


def float32_buffers(program: ops.StepProgram) -> set[ops.Buffer]:
    """The residual stream, the angles, the experts' scores and the logits."""
    return {buffer for buffer in map(_float32_buffer, program.operations) if buffer}


def _float32_buffer(operation: ops.Operation) -> ops.Buffer | None:
    match operation:
        case ops.Embed() | ops.RopeAngles() | ops.Matmul(accumulate=True):
            return operation.output
        case ops.MixExperts():
            return operation.scores
        case ops.Sample():
            return operation.logits
    return None
