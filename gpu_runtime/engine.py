"""Brings an engine up: the model loaded, the memory laid out and the device running."""

import logging
import secrets
import select
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..errors import HostlessError
from ..kvfabric.block_names import BlockNames
from ..kvfabric.events import KvEvents
from ..nic.cluster_key import ClusterKey
from ..nic.engine_fabrics import EngineFabrics
from ..nic.engine_info import EngineInfo, Limits
from ..nic.fabric_options import FabricOptions
from ..nic.fingerprint import Fingerprint
from ..nic.kv_offer import KvOffer
from ..ringbuf.slot_shape import SlotShape
from .capacity import Capacity
from .cpu.build import CpuBuild, choose_build
from .cpu.device import CpuDevice
from .cuda.presence import NoGpuError, require_extra, require_gpu
from .engine_memory import EngineMemory
from .machine import usable_cores
from .models.load import Model, load_model
from .options import EngineOptions
from .peering import Peering, peering
from .roles import without_copies
from .scheduler_config import Pace, scheduler_config

log = logging.getLogger(__name__)

START_SECONDS = 120.0
START_POLL_SECONDS = 0.002
NO_PEERS = Peering()


class RunningDevice(Protocol):
    @property
    def fault(self) -> int:
        """A descriptor that becomes readable if the device fails."""

    def failure(self) -> HostlessError: ...

    def wait(self) -> object:
        """Once it has been told to stop, and within a bound."""

    def close(self) -> object: ...


class Device(Protocol):
    """Its methods are called in this order, each once."""

    pace: Pace
    block_bytes: int
    medium: str  # as KV events name it
    kv_layout: str
    kv_settings: dict[str, str]
    description: str  # complete after `launch`

    def plan(self, options: EngineOptions) -> Capacity: ...

    def load(self) -> str:
        """Returns the digest of the weights."""

    def launch(self, scheduler: Any, memory: EngineMemory) -> RunningDevice: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Engine:
    info: EngineInfo
    slot: SlotShape
    memory: EngineMemory
    device: RunningDevice
    peering: Peering = NO_PEERS

    def stop(self) -> None:
        """Returns when the device has exited. It may be called again."""
        self.memory.stop()
        self.device.wait()


@contextmanager
def start_engine(
    options: EngineOptions,
    key: ClusterKey,
    build: CpuBuild | None = None,
    model: Model | None = None,
    fabrics: EngineFabrics | None = None,
) -> Iterator[Engine]:
    """Loads the model that `options` names, unless it is given one."""
    if options.role and not options.enable_prefix_caching:
        without_copies(options, "prefix caching is off; leave out --no-enable-prefix-caching")
    with ExitStack() as stack:
        # First, so that an address or a device is refused before the model is downloaded.
        events = None
        if options.kv_events is not None:
            events = KvEvents(options.kv_events, options.kv_events_topic)
            stack.callback(events.close)
        device_for = _choose_device(options, build, fabrics, stack)
        model = model or load_model(
            options.model,
            load_format=options.load_format,
            seed=options.seed,
            quantization=options.quantization,
        )
        device = stack.enter_context(closing(device_for(model)))
        capacity = device.plan(options)
        fingerprint = _fingerprint(model, device.load(), device)
        slot = capacity.slot(model.vocab_size)
        memory = EngineMemory(
            slot,
            options.max_frontends,
            directory_blocks=capacity.blocks if options.role else 0,
            pulls=capacity.most_reserved_blocks > 0,
            contents=events is not None,
        )
        stack.callback(memory.close)
        if events and memory.contents:
            events.follow(memory.status, memory.contents, device.medium)
        config = scheduler_config(options, capacity, model.program, model.vocab_size, device.pace)
        config.name_key = BlockNames(key, fingerprint).key
        process = stack.enter_context(closing(device.launch(config, memory)))
        info = _describe(options, model, capacity, fingerprint, device.description)
        engine = Engine(info, slot, memory, process)
        stack.callback(engine.stop)
        _await_first_status(memory, process)
        if options.role:
            serves = options.shares_blocks and memory.kv_pool is not None
            offer = KvOffer(
                node=1 + secrets.randbelow(2**32 - 1),
                role=options.role,
                fingerprint=fingerprint,
                block_bytes=device.block_bytes,
                blocks=capacity.blocks,
                entries=capacity.blocks,
                serves=serves,
                pulls=serves and memory.pulls is not None,
                attention_parity=config.attention_parity,
            )
            fabric = fabrics.options if fabrics else FabricOptions(fabric="shm")
            peers = stack.enter_context(peering(offer, memory, key, fabric, options.pull_timeout))
            engine = replace(engine, peering=peers)
        log.info(
            "Device: %s. Context: %d tokens. KV cache: %d tokens",
            device.description,
            capacity.max_length,
            capacity.kv_tokens,
        )
        yield engine


def _choose_device(
    options: EngineOptions, build: CpuBuild | None, fabrics: EngineFabrics | None, stack: ExitStack
) -> Callable[[Model], Device]:
    if options.device != "cpu":
        try:
            require_gpu()
            require_extra()
            from .cuda.device import CudaDevice, open_gpu

            gpu, loop = stack.enter_context(open_gpu(options.loop))
        except HostlessError as error:
            if options.device == "cuda":
                raise
            if not isinstance(error, NoGpuError):
                log.warning("Using the CPU and not the GPU. %s", error.one_line())
        else:
            return lambda model: CudaDevice(model, gpu, loop, fabrics)
    chosen = build or choose_build()
    return lambda model: CpuDevice(model, chosen, options.threads or usable_cores())


def _fingerprint(model: Model, weights_digest: str, device: Device) -> Fingerprint:
    return Fingerprint(
        weights=weights_digest,
        quantisation=model.quantisation,
        config=model.config_digest,
        tokenizer=model.tokenizer_digest,
        kv_layout=device.kv_layout,
        settings={**model.named_settings, "kv_layout": device.kv_settings},
    )


def _describe(
    options: EngineOptions, model: Model, capacity: Capacity, fingerprint: Fingerprint, device: str
) -> EngineInfo:
    return EngineInfo(
        model_name=(options.served_model_name or [options.model])[0]
        .encode(errors="replace")
        .decode(),
        fingerprint=fingerprint,
        scheduling_policy=options.scheduling_policy,
        limits=Limits(
            vocab_size=model.vocab_size,
            max_model_len=capacity.max_length,
            kv_cache_tokens=capacity.sure_tokens,
        ),
        text=model.text,
        device=device,
    )


def _await_first_status(memory: EngineMemory, device: RunningDevice) -> None:
    fault = select.poll()
    fault.register(device.fault, select.POLLIN)
    deadline = time.monotonic() + START_SECONDS
    while memory.read_status() is None:
        if fault.poll(START_POLL_SECONDS * 1000):
            raise device.failure()
        if time.monotonic() > deadline:
            raise HostlessError(
                f"The device did not start within {START_SECONDS:g} s; check for swapping."
            )
