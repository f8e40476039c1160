"""Reads the checkpoint into the CPU device's panels."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from ..._native import ffi, lib
from ...kernels.operations import Constants, Matrix
from ...nic.memory_file import MemoryFile
from ..models.quantization import quantise
from ..models.weight_reader import Weight, WeightReader
from ..models.weights import Weights, to_float32
from .memory_plan import NATIVE_DTYPES, WeightPlan

MOST_READERS = 8


def pack_weights(plan: WeightPlan, weights: Weights, file: MemoryFile, threads: int) -> str:
    """Returns the digest of the checkpoint's tensors, which does not depend on the packing."""
    with (
        file.map() as mapping,
        ffi.from_buffer(mapping) as memory,
        closing(WeightReader(list(plan.places), weights)) as reader,
        ThreadPoolExecutor(min(threads, MOST_READERS)) as readers,
    ):
        lib.hl_cpu_back_with_huge_pages(file.fd, file.size)
        list(readers.map(lambda each: _pack(each, plan, reader, memory), plan.places))
        return reader.digest()


def _pack(weight: Weight, plan: WeightPlan, reader: WeightReader, memory: Any) -> None:
    place = plan.places[weight]
    matrix = ffi.new(
        "HlPackedMatrix *",
        {
            "inputs": place.inputs,
            "dtype": place.dtype,
            "lanes": plan.lanes,
            "gated": place.gated,
        },
    )
    starts = list(_starts(weight, place.gated))
    for chunk in reader.chunks(weight):
        expert, half, output = starts[chunk.part]
        matrix.panels = memory + place.offset + expert * place.expert_bytes
        outputs = output + chunk.first, len(chunk.rows), half
        if isinstance(weight, Matrix) and weight.quantised:
            values, scales = quantise(weight, chunk)
            arrays = ffi.from_buffer("int8_t[]", values), ffi.from_buffer("uint16_t[]", scales)
            lib.hl_cpu_pack_int8(matrix, *arrays, *outputs)
        else:
            as_stored = NATIVE_DTYPES[chunk.dtype] == place.dtype
            rows = chunk.rows if as_stored else to_float32(chunk.rows, chunk.dtype)
            lib.hl_cpu_pack(matrix, ffi.from_buffer(rows), *outputs)


def _starts(weight: Weight, gated: bool) -> Iterator[tuple[int, int, int]]:
    """For each part: its expert, its half of a gated pair, and its first output."""
    if isinstance(weight, Constants):
        yield 0, 0, 0
        return
    experts = weight.experts if isinstance(weight, Matrix) else 1
    for expert in range(experts):
        output = 0
        for index, part in enumerate(weight.parts[: len(weight.parts) // experts]):
            yield (expert, index, 0) if gated else (expert, 0, output)
            output += part.shape[0]
