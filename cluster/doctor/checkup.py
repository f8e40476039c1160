"""Runs the checks that apply, each within a time limit."""

from collections.abc import Iterator

from ...nic.address import Address
from ...nic.fabric_options import FabricOptions
from .cpu import check_cpu
from .findings import Finding, Verdict
from .gpu import check_gpu
from .rdma import check_rdma, verdict_without_verbs
from .time_limit import within

RDMA_SECONDS = 20.0
GPU_SECONDS = 60.0
ENGINE_SECONDS = 90.0  # more than the limits of its steps, whose messages say more


def examine(
    options: FabricOptions, engine: Address | None = None, *, gpu: bool = True
) -> Iterator[Finding]:
    yield check_cpu()
    if options.allows("verbs"):
        stuck = Finding(
            "port",
            verdict_without_verbs(options),
            f"An RDMA driver has not answered in {RDMA_SECONDS:g} s",
            "see `dmesg`, and reset the adapter",
        )
        yield from within(RDMA_SECONDS, check_rdma(options), stuck)
    stuck = Finding(
        "gpu",
        Verdict.WARNING,
        f"The NVIDIA driver has not answered in {GPU_SECONDS:g} s",
        "see `nvidia-smi` and `dmesg`",
    )
    if gpu:
        yield from within(GPU_SECONDS, check_gpu(options), stuck)
    if engine:
        from .engine import check_engine  # loads asyncio and ZeroMQ

        stuck = Finding(
            "engine",
            Verdict.FAILURE,
            f"The check of {engine} has not ended in {ENGINE_SECONDS:g} s",
            "give an IP address in case the name server is silent, and see `dmesg`",
        )
        yield from within(ENGINE_SECONDS, check_engine(engine, options), stuck)
