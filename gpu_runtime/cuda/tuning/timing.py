"""Times launches as a step runs them: in a graph, so that the host's speed does not count."""

from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any

from ....kernels.launches import Launch
from ..driver import Gpu, call, release
from ..functions import Functions


def seconds(gpu: Gpu, functions: Functions, launches: Sequence[Launch], repeats: int = 5) -> float:
    """The median time of all the launches in a row, after one run that does not count."""
    functions.prepare(launches)
    with ExitStack() as stack:

        def owned(handle: Any, destroy: str) -> Any:
            stack.callback(release, destroy, handle)
            return handle

        graph = owned(call("cuGraphCreate", 0), "cuGraphDestroy")
        last: list[Any] = []
        for launch in launches:
            node = functions.node_parameters(launch)
            last = [call("cuGraphAddKernelNode", graph, last, len(last), node)]
        instance = owned(call("cuGraphInstantiate", graph, 0), "cuGraphExecDestroy")
        marks = [owned(call("cuEventCreate", 0), "cuEventDestroy") for _ in range(repeats + 1)]
        for mark in marks:
            call("cuGraphLaunch", instance, gpu.stream)
            call("cuEventRecord", mark, gpu.stream)
        gpu.synchronize()
        spans = [float(call("cuEventElapsedTime", *marks[i : i + 2])) for i in range(repeats)]
    return median(spans) / 1000
