"""All the probes, in the order in which they run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from ...errors import HostlessError
from ...gpu_runtime.options import LOOPS
from .probe import Probe
from .speed.shapes import MIXTURES, Workload
from .targets import MODEL

FAMILIES = ("rowwise", "matmul", "int8", "experts", "attention", "sampling")
HOSTLESS_LOOPS = tuple(loop for loop in LOOPS if loop != "host")
NEED_TORCH = ("kernels", "matmuls", "operations", "experts")


def _probe(name: str, function: str, **arguments: Any) -> Probe:
    return Probe(name, f"{__package__}.{function}", msgspec.to_builtins(arguments))


CARD = _probe("card", "card:card")


def correctness_probes(steps: int) -> Iterator[Probe]:
    for family in FAMILIES:
        yield _probe(f"kernels/{family}", "correctness.kernels:cases", family=family)
    for loop in LOOPS:
        yield _probe(f"serve/{loop}", "correctness.loops:serve", loop=loop)
        yield _probe(f"shutdown/{loop}", "correctness.loops:shutdown", loop=loop)
        if loop in HOSTLESS_LOOPS:
            yield _probe(f"frozen-host/{loop}", "correctness.loops:frozen_host", loop=loop)
            yield _probe(f"steps/{loop}", "correctness.loops:many_steps", loop=loop, steps=steps)


def speed_probes(workloads: Mapping[str, Workload]) -> Iterator[Probe]:
    yield _probe("bandwidth", "speed.bandwidth:bandwidth")
    for model, work in workloads.items():
        if model == MODEL:
            yield _probe(f"start-up/{model}", "speed.serving:start_up", workload=work)
        for loop in LOOPS:
            yield _probe(f"decode/{model}/{loop}", "speed.serving:decode", workload=work, loop=loop)
        yield _probe(f"matmuls/{model}", "speed.matmuls:matmuls", workload=work)
        yield _probe(f"operations/{model}", "speed.operations:operations", workload=work)
    for model, work in workloads.items():
        int8 = msgspec.structs.replace(work, options=work.options | {"quantization": "int8"})
        name, loop = f"{model}-int8", HOSTLESS_LOOPS[0]
        yield _probe(f"decode/{name}/{loop}", "speed.serving:decode", workload=int8, loop=loop)
        yield _probe(f"operations/{name}", "speed.operations:operations", workload=int8)
    for model, shape in MIXTURES.items():
        yield _probe(f"experts/{model}", "speed.experts:experts", shape=shape)


def select(probes: Sequence[Probe], wanted: Sequence[str]) -> list[Probe]:
    """`decode`, `llama-3-8b/graph` and the like: any whole parts of a name, in a row."""
    for part in wanted:
        if not any(is_named(probe, part) for probe in probes):
            kinds = dict.fromkeys(probe.name.partition("/")[0] for probe in probes)
            raise HostlessError(f"--only {part!r} names no probe; choose from {', '.join(kinds)}.")
    chosen = [probe for probe in probes if any(is_named(probe, part) for part in wanted)]
    if any(is_named(probe, "decode") for probe in chosen):  # which is held against the bandwidth
        return [probe for probe in probes if probe in chosen or probe.name == "bandwidth"]
    return chosen


def is_named(probe: Probe, part: str) -> bool:
    return f"/{part}/" in f"/{probe.name}/"
