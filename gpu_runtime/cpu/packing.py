"""Reads the checkpoint into the CPU device's panels, and fingerprints it on the way."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xxhash
from tqdm import tqdm

from ..._native import ffi, lib
from ...kernels.operations import Constants
from ...nic.memory_file import MemoryFile
from ..models.weights import Dtype, Weights, to_float32
from .memory_plan import Weight, WeightPlan

NATIVE_DTYPES = {Dtype.BF16: lib.HL_BF16, Dtype.F16: lib.HL_F16, Dtype.F32: lib.HL_F32}
MOST_READERS = 8


def pack_weights(plan: WeightPlan, weights: Weights, file: MemoryFile, threads: int) -> str:
    """Returns the digest of the checkpoint's tensors, which does not depend on the packing."""
    total = sum(
        math.prod(part.shape) * weights.dtype(part).itemsize
        for weight in plan.places
        if not isinstance(weight, Constants)
        for part in weight.parts
    )
    progress_lock = threading.Lock()
    with (
        file.map() as mapping,
        ffi.from_buffer(mapping) as memory,
        tqdm(desc="Loading weights", total=total, unit="B", unit_scale=True, disable=None) as bar,
        ThreadPoolExecutor(min(threads, MOST_READERS)) as readers,
    ):

        def advance(size: int) -> None:
            with progress_lock:
                bar.update(size)

        lib.hl_cpu_back_with_huge_pages(file.fd, file.size)
        digests = readers.map(lambda each: _pack(each, plan, weights, memory, advance), plan.places)
        return xxhash.xxh3_128_hexdigest(b"".join(digests))


def _pack(
    weight: Weight, plan: WeightPlan, weights: Weights, memory: Any, advance: Callable[[int], None]
) -> bytes:
    place = plan.places[weight]
    matrix = ffi.new(
        "HlPackedMatrix *",
        {
            "panels": memory + place.offset,
            "inputs": place.inputs,
            "dtype": NATIVE_DTYPES[place.dtype],
            "lanes": plan.lanes,
            "gated": place.gated,
        },
    )
    if isinstance(weight, Constants):
        values = np.array(weight.values, np.float32)
        lib.hl_cpu_pack(matrix, ffi.from_buffer(values), 0, len(values), 0)
        return b""  # the config's digest covers them

    digest = xxhash.xxh3_128()
    first_output = 0
    for index, part in enumerate(weight.parts):
        dtype = weights.dtype(part)
        digest.update(dtype.name.encode())
        for first, chunk in weights.chunks(part):
            digest.update(chunk.data)
            rows = chunk if dtype is place.dtype else to_float32(chunk, dtype)
            lib.hl_cpu_pack(matrix, ffi.from_buffer(rows), first_output + first, len(rows), index)
            advance(chunk.nbytes)
        first_output += 0 if place.gated else part.shape[0]
    return digest.digest()
