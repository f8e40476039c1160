"""Loads a model onto the GPU and launches its loop."""

import atexit
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

from ...errors import HostlessError
from ...kernels.step import block_elements
from ...nic.engine_fabrics import EngineFabrics
from ...ringbuf.records import BLOCK_TOKENS
from ..capacity import Capacity, with_blocks, with_pulls, without_blocks
from ..engine_memory import EngineMemory
from ..models.load import Model
from ..options import EngineOptions
from ..roles import without_copies
from ..scheduler_config import GPU_PACE, scheduler_config
from .driver import Gpu
from .functions import Functions
from .gpudirect import GPU_PAGE, NoGpuDirect, try_a_page, whole_pages
from .loops import RunningLoop, SchedulerMemory, choose_loop, scheduler_bytes, start_loop
from .memory_plan import Card, Needs, most_blocks, plan_blocks
from .ring_memory import RingMemory, device_bytes
from .steps import Addresses, Area, Steps
from .weights import WeightLayout

log = logging.getLogger(__name__)

EXIT_HANDLER_SECONDS = 5


@contextmanager
def open_gpu(wanted_loop: str) -> Iterator[tuple[Gpu, str]]:
    """The GPU, and the loop to run on it."""
    loop = choose_loop(wanted_loop)  # first: its self-test may need the GPU to itself
    with Gpu() as gpu:
        if loop != "host" and gpu.attribute("KERNEL_EXEC_TIMEOUT"):
            raise HostlessError(
                f"{gpu.chip.name} drives a display, whose watchdog ends any kernel that runs for "
                "more than a few seconds; choose another GPU with CUDA_VISIBLE_DEVICES, "
                "or use --loop host."
            )
        try:
            yield gpu, loop
        finally:
            if gpu.abandoned:
                _leave_to_the_kernel()


def _leave_to_the_kernel() -> None:
    log.warning("The GPU has not stopped, so the driver will free it as this process exits")
    # The driver's exit handlers run after Python's, and may wait for the kernel that hangs.
    atexit.register(signal.alarm, EXIT_HANDLER_SECONDS)


class CudaDevice:
    """All that it allocates is freed with the `Gpu`, once the loop has ended."""

    pace = GPU_PACE
    medium = "GPU"

    def __init__(self, model: Model, gpu: Gpu, loop: str, fabrics: EngineFabrics | None) -> None:
        self._model, self._gpu, self._loop, self._fabrics = model, gpu, loop, fabrics
        self._port = fabrics.rdma_port if fabrics else None
        self._stack = ExitStack()
        self._weights = WeightLayout(model.program, model.weights)
        chip = gpu.chip.beside_the_scheduler() if loop == "persistent" else gpu.chip
        dtype = self._weights.dtype
        self._steps = Steps(model, self._weights, chip)
        elements = block_elements(model.program.layers, model.program.heads)
        self.block_bytes = elements * dtype.itemsize
        name = dtype.name.lower()
        self.kv_layout = f"cuda, {name}, {BLOCK_TOKENS} tokens in {self.block_bytes} bytes"
        self.kv_settings = {"device": "cuda", "KV dtype": name, "block size": str(BLOCK_TOKENS)}
        self.description = f"{chip.name} (sm_{chip.capability}, {name}), {loop} loop"

    def plan(self, options: EngineOptions) -> Capacity:
        model, self._options = self._model, options
        self._shares_blocks = options.shares_blocks
        if self._shares_blocks:
            with self._unless_out_of_reach():
                try_a_page(self._gpu, self._port)
        card = Card(self._gpu.chip.name, *self._gpu.memory_info())
        capacity = without_blocks(options, model.max_positions, card.batched_tokens)
        config = scheduler_config(options, capacity, model.program, model.vocab_size, self.pace)

        def scheduler_needs(blocks: int) -> int:
            config.blocks = blocks
            return scheduler_bytes(config)

        self._area_bytes = self._steps.area_bytes(config)
        needs = Needs(
            weights=self._weights.size,
            activations=sum(self._area_bytes.values()),
            rings=device_bytes(capacity.slot(model.vocab_size), options.max_frontends)
            if self._port
            else 0,
            block=self.block_bytes,
            scheduler=scheduler_needs,
        )
        capacity = with_blocks(capacity, plan_blocks(options, card, needs))
        if self._shares_blocks:
            capacity = with_pulls(options, capacity, most_blocks(options, card, needs))
        log.info("GPU memory: %s", needs.describe(card, capacity.blocks))
        return capacity

    def load(self) -> str:
        self._weights_address = self._gpu.allocate(self._weights.size)
        return self._weights.upload(self._gpu, self._weights_address)

    def launch(self, scheduler: Any, memory: EngineMemory) -> RunningLoop:
        gpu = self._gpu
        # It holds on to `memory`, whose mappings stay pinned until the GPU is closed.
        self._rings = self._stack.enter_context(closing(RingMemory(gpu, memory, self._fabrics)))
        self.description += f", {self._rings.description}"
        pool_bytes = whole_pages(scheduler.blocks * self.block_bytes)
        pool = whole_pages(gpu.allocate(pool_bytes + GPU_PAGE))
        if self._shares_blocks:
            with self._unless_out_of_reach():  # the whole pool may be too large for the BAR
                self._rings.offer_kv_pool(pool, pool_bytes)
        state = SchedulerMemory(gpu, scheduler)
        areas = {area: self._allocate(area) for area in self._area_bytes}

        def address_of(area: Area, size: int) -> int:
            assert size <= self._area_bytes[area], f"{area} has outgrown the memory plan"
            return areas[area]

        addresses = Addresses(self._weights_address, pool, state.view, address_of)
        steps = self._steps.lower(scheduler, addresses)
        functions = Functions(gpu)
        functions.prepare(chain.from_iterable(steps.values()))
        gpu.synchronize()
        rings = self._rings.addresses
        if not self._shares_blocks:
            rings = replace(rings, pulls=0)
        return start_loop(self._loop, gpu, functions, state, rings, steps)

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def _unless_out_of_reach(self) -> Iterator[None]:
        try:
            yield
        except NoGpuDirect as reason:
            self._shares_blocks = False
            without_copies(
                self._options, f"a KV cache in GPU memory needs verbs with GPUDirect: {reason}"
            )

    def _allocate(self, area: Area) -> int:
        address = self._gpu.allocate(self._area_bytes[area])
        if isinstance(area, str):
            self._gpu.fill(address, self._area_bytes[area])
        return address
