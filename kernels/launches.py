"""A kernel launch, as plain data. Nothing here imports Triton, so a warm start never has to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

ELEMENT_BYTES = {"i8": 1, "bf16": 2, "fp16": 2, "fp32": 4, "i32": 4, "u32": 4, "i64": 8, "u64": 8}
ALIGNMENT = 16

Constant = int | float | bool | str


class Pointer(NamedTuple):
    """An address in device memory, and Triton's name for the type of what lies there."""

    address: int
    element: str

    def plus(self, elements: int) -> "Pointer":
        return Pointer(self.address + elements * ELEMENT_BYTES[self.element], self.element)


class I64(int):
    """An argument that needs 64 bits. A plain int is passed in 32."""


Argument = Pointer | I64 | int | float


class Parameter(NamedTuple):
    name: str
    type: str  # as in a Triton signature: "*bf16", "i32", "i64" or "fp32"
    aligned: bool  # an address or an integer that is a multiple of ALIGNMENT


@dataclass(frozen=True)
class Kernel:
    """One specialisation of a Triton function. Equal kernels share one binary."""

    function: str  # "matmul.kernel:matmul": a module of this folder, and a name in it
    parameters: tuple[Parameter, ...]
    constants: tuple[tuple[str, Constant], ...]
    warps: int
    stages: int


@dataclass(frozen=True)
class Launch:
    """Its grid is fixed. Each block reads the step's counts from memory, and may find no work."""

    kernel: Kernel
    grid: tuple[int, int, int]
    arguments: tuple[Argument, ...]  # one for each of the kernel's parameters


def launch(
    function: str,
    grid: tuple[int, ...],
    arguments: Mapping[str, Argument],
    constants: Mapping[str, Constant],
    *,
    warps: int = 4,
    stages: int = 1,
) -> Launch:
    """`arguments` are in the function's order. Each new value of a constant costs a compilation."""
    parameters = tuple(_parameter(name, value) for name, value in arguments.items())
    kernel = Kernel(function, parameters, tuple(sorted(constants.items())), warps, stages)
    x, y, z = (*grid, 1, 1)[:3]
    return Launch(kernel, (x, y, z), tuple(arguments.values()))


def _parameter(name: str, value: Argument) -> Parameter:
    if isinstance(value, Pointer):
        return Parameter(name, f"*{value.element}", value.address % ALIGNMENT == 0)
    if isinstance(value, float):
        return Parameter(name, "fp32", False)
    if not isinstance(value, I64) and not -(2**31) <= value < 2**31:
        raise OverflowError(f"{name} needs 64 bits")
    return Parameter(name, "i64" if isinstance(value, I64) else "i32", value % ALIGNMENT == 0)
