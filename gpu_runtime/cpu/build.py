"""Which build of the CPU device's kernels to run."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from ... import _native
from ..._native import ffi, lib
from ...errors import HostlessError

VARIABLE = "HOSTLESS_CPU_KERNELS"


@dataclass(frozen=True)
class CpuBuild:
    name: str
    index: int  # among the builds in the executable
    lanes: int
    command: tuple[str, ...]


def usable_builds() -> list[CpuBuild]:
    """Fastest first."""
    command = (str(Path(_native.__file__).with_name("hostless-cpu-device")),)
    listed = itertools.takewhile(
        lambda entry: entry.name, map(lib.hl_cpu_instruction_set, itertools.count())
    )
    return [
        CpuBuild(ffi.string(entry.name).decode(), index, entry.lanes, command)
        for index, entry in enumerate(listed)
        if entry.usable
    ]


def choose_build() -> CpuBuild:
    builds = {build.name: build for build in usable_builds()}
    wanted = os.environ.get(VARIABLE, "").strip().lower() or next(iter(builds))
    if wanted not in builds:
        raise HostlessError(
            f"{VARIABLE} is {wanted!r}, which this CPU cannot run; "
            f"unset it or choose from {', '.join(builds)}."
        )
    return builds[wanted]
