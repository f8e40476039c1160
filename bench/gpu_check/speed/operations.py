"""Where a step's time goes: each kind of operation, of all layers, timed in a graph by itself."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ....gpu_runtime.capacity import without_blocks
from ....gpu_runtime.cuda.device import CudaDevice
from ....gpu_runtime.cuda.driver import Gpu
from ....gpu_runtime.cuda.loops import buckets
from ....gpu_runtime.cuda.memory_plan import Card
from ....gpu_runtime.models.load import Model
from ....gpu_runtime.options import EngineOptions
from ....gpu_runtime.scheduler_config import scheduler_config
from ....kernels.launches import Launch
from ....kernels.lowering import lower
from ....kernels.operations import Matmul, Operation
from ....kernels.step import block_elements
from ..batch import Batch, Run
from ..probe import Findings
from ..rig import Rig
from .shapes import DTYPE, Workload


def operations(workload: dict[str, Any]) -> Findings:
    """The weights are zero. A card that is short of power runs a prefill's matmuls faster so."""
    work = msgspec.convert(workload, Workload)
    model, decode = work.model(), Run(start=2 * work.prompt_tokens)
    steps = {
        "decode": [decode],
        "batch": [decode] * work.streams,
        "prefill": [Run(count=work.long_prompt_tokens)],
    }
    with Gpu() as gpu:
        for name, runs in steps.items():
            with rig_for(gpu, work, model, runs) as rig:
                yield {name: _breakdown(rig, model)}


def rig_for(gpu: Gpu, work: Workload, model: Model, runs: Sequence[Run]) -> Rig:
    """With the bucket in which an engine would run them. A prompt is cut to fit one step."""
    options, program = EngineOptions(model="random", **work.options), model.program
    card = Card(gpu.chip.name, *gpu.memory_info())
    capacity = without_blocks(options, model.max_positions, card.batched_tokens)
    config = scheduler_config(options, capacity, program, model.vocab_size, CudaDevice.pace)
    runs = [replace(run, count=min(run.count, capacity.token_budget)) for run in runs]
    batch = Batch(runs, vocab_size=model.vocab_size, max_length=capacity.max_length)
    bucket = next(
        bucket
        for bucket in buckets(config)
        if batch.tokens <= bucket.tokens and bucket.decode_only == (batch.decodes == len(runs))
    )
    return Rig(gpu, batch, bucket=bucket, heads=program.heads, layers=program.layers)


def label(operation: Operation) -> str:
    if not isinstance(operation, Matmul):
        return type(operation).__name__
    return "+".join(part.name.split(".")[-2] for part in operation.weight.parts)


def _breakdown(rig: Rig, model: Model) -> dict[str, Any]:
    step, whole = rig.step, []
    pool_elements = rig.batch.pool_blocks * block_elements(step.layers, step.heads)
    rig.gpu.fill(step.kv_pool.address, pool_elements * DTYPE.itemsize)
    groups: dict[str, list[Launch]] = defaultdict(list)
    for operation in model.program.operations:
        launches = lower(operation, step)
        whole += launches
        groups[label(operation)] += launches
    return {
        "tokens": rig.batch.tokens,
        "launches": len(whole),
        "step_us": 1e6 * rig.seconds(whole),
        "operations": {
            name: {"launches": len(launches), "us": 1e6 * rig.seconds(launches)}
            for name, launches in groups.items()
        },
    }
