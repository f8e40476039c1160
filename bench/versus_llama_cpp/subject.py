"""The model that is compared, as far as its figures and targets depend on it."""

import math
import os
from dataclasses import dataclass
from typing import Literal

from ...errors import HostlessError
from ...gpu_runtime.models.decoder import program_tensors
from ...gpu_runtime.models.load import load_model
from ...kernels.operations import MixExperts
from ..weight_bytes import bytes_read_by_a_step

Kind = Literal["dense", "experts", "int8"]
# The peer's format for each of ours, and its bytes for a weight.
GGUF_FORMATS = {"none": ("f16", 2.0), "int8": ("q8_0", 34 / 32)}
# A file also holds the tokenizer, and may hold a tied table twice.
LEAST_GGUF_SHARE, MOST_GGUF_SHARE = 0.9, 1.4


@dataclass(frozen=True)
class Subject:
    kind: Kind
    parameters: int
    step_bytes: int


def read_subject(name: str, quantization: str) -> Subject:
    model = load_model(name, quantization=quantization)
    program = model.program
    has_experts = any(isinstance(operation, MixExperts) for operation in program.operations)
    return Subject(
        "int8" if quantization == "int8" else "experts" if has_experts else "dense",
        sum(math.prod(tensor.shape) for tensor in program_tensors(program)),
        bytes_read_by_a_step(program, lambda tensor: model.weights.dtype(tensor).itemsize),
    )


def check_gguf(path: str, subject: Subject, quantization: str) -> None:
    """A file of another model or format would give a ratio that means nothing."""
    if not os.path.isfile(path):
        raise HostlessError(f"there is no file {path!r}; give --gguf the model converted to GGUF")
    name, weight_bytes = GGUF_FORMATS[quantization]
    size, expected = os.path.getsize(path), subject.parameters * weight_bytes
    if not LEAST_GGUF_SHARE <= size / expected <= MOST_GGUF_SHARE:
        raise HostlessError(
            f"{path!r} has {size / 1e6:,.0f} MB, where --model in {name} takes about "
            f"{expected / 1e6:,.0f}; convert that model with --outtype {name}"
        )
