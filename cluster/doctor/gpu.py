"""Whether the CUDA device can run here, and where its rings would lie."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...errors import HostlessError
from ...gpu_runtime.cuda.presence import NoGpuError, require_extra, require_gpu
from ...nic.fabric_options import FabricOptions
from ...nic.verbs import find_port
from .findings import Finding, Verdict

if TYPE_CHECKING:
    from ...gpu_runtime.cuda.driver import Gpu

IN_HOST_MEMORY = "Rings would lie in pinned host memory"


def check_gpu(options: FabricOptions) -> Iterator[Finding]:
    try:
        require_gpu()
        require_extra()
        from ...gpu_runtime.cuda.driver import Gpu

        with Gpu() as gpu:
            free, total = (size / 2**30 for size in gpu.memory_info())
            chip = f"{gpu.chip.name}, sm_{gpu.chip.capability}"
            yield Finding("gpu", Verdict.OK, f"{chip}, {free:.1f} of {total:.1f} GiB free")
            yield _check_gpudirect(gpu, options)
    except NoGpuError:
        yield Finding("gpu", Verdict.OK, "None, so an engine here uses the CPU device")
    except HostlessError as error:
        yield Finding.from_error("gpu", Verdict.WARNING, error, "see `nvidia-smi`")


def _check_gpudirect(gpu: "Gpu", options: FabricOptions) -> Finding:
    from ...gpu_runtime.cuda import gpudirect

    try:
        port = find_port(options, None) if options.allows("verbs") else None
    except HostlessError:  # the RDMA checks say why
        port = None
    if port is None:
        return Finding("gpudirect", Verdict.OK, f"{IN_HOST_MEMORY}, since no RDMA port is in use")
    try:
        memory = gpudirect.try_a_page(gpu, port)
    except gpudirect.NoGpuDirect as reason:
        text = f"{IN_HOST_MEMORY}: {reason}"
        return Finding.from_error("gpudirect", Verdict.WARNING, text, "use a data-centre GPU")
    detail = f"{port.port} reaches rings in GPU memory, by {gpudirect.way_of(memory)}"
    return Finding("gpudirect", Verdict.OK, detail)
