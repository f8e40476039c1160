"""The cluster to simulate, sized by the code that sizes a real one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ...cluster.file.spec import ClusterSpec, Group
from ...errors import HostlessError
from ...frontends.routing.policies import POLICIES
from ...gpu_runtime import capacity as capacities
from ...gpu_runtime.capacity import Capacity
from ...gpu_runtime.options import EngineOptions
from ...gpu_runtime.scheduler_config import CPU_PACE, GPU_PACE, config_for_parity
from ...kvfabric.pool.tiers import bounded_blocks
from ...ringbuf.records import BLOCK_TOKENS
from .profile import Profile


@dataclass(frozen=True)
class EngineLayout:
    options: EngineOptions
    capacity: Capacity

    @classmethod
    def of(cls, options: EngineOptions, profile: Profile) -> "EngineLayout":
        """Any size of cache that the options ask for is taken to fit."""
        capacity = capacities.without_blocks(
            options, profile.max_positions, profile.max_num_batched_tokens
        )
        blocks = capacities.blocks_for(options.kv_cache_tokens or profile.kv_cache_tokens)
        capacity = capacities.with_blocks(capacity, blocks)
        if options.shares_blocks:
            most_blocks = capacities.MOST_KV_TOKENS // BLOCK_TOKENS
            capacity = capacities.with_pulls(options, capacity, most_blocks)
        return cls(options, capacity)

    @property
    def context_tokens(self) -> int:
        return min(self.capacity.max_length, self.capacity.sure_tokens)

    def scheduler_config(self, profile: Profile) -> Any:
        pace = GPU_PACE if profile.device == "cuda" else CPU_PACE
        return config_for_parity(
            self.options, self.capacity, profile.attention_parity, profile.vocab_size, pace
        )


@dataclass(frozen=True, kw_only=True)
class Layout:
    profile: Profile
    engines: Sequence[EngineLayout]
    pool_blocks: Sequence[int] = ()
    routing: str = POLICIES[0]
    most_queued: int | None = None
    notes: Sequence[str] = ()  # on where it differs from the file


def engine_groups(spec: ClusterSpec) -> list[Group]:
    groups = spec.of_kind("engine")
    if not groups:
        raise HostlessError(f"{spec.path} has no engine to simulate; add an [[engine]].")
    if len({group.model for group in groups}) > 1:
        raise HostlessError(
            f"{spec.path} has engines of several models, and a trace names none; "
            "simulate a file that has one model's engines."
        )
    return groups


def engine_options(group: Group) -> EngineOptions:
    names = {field.name for field in fields(EngineOptions)}
    settings = {name: value for name, value in group.settings.items() if name in names}
    settings["model"] = group.model
    return EngineOptions(**settings)


def lay_out(spec: ClusterSpec, profile: Profile) -> Layout:
    engines: list[EngineLayout] = []
    for group in engine_groups(spec):
        engines += [EngineLayout.of(engine_options(group), profile)] * group.processes
    pools, frontends = _each(spec.of_kind("pool")), _each(spec.of_kind("frontend"))
    bounds = [frontend["max_queued_requests"] for frontend in frontends]
    return Layout(
        profile=profile,
        engines=engines,
        pool_blocks=[_pool_blocks(pool, profile.block_bytes) for pool in pools],
        routing=frontends[0]["routing"] if frontends else POLICIES[0],
        most_queued=sum(bounds) if bounds and all(bounds) else None,
        notes=_notes(spec, profile),
    )


def _each(groups: Sequence[Group]) -> list[Mapping[str, Any]]:
    return [group.settings for group in groups for _ in range(group.processes)]


def _pool_blocks(settings: Mapping[str, Any], block_bytes: int) -> int:
    """The disk holds what the memory does, so the larger of them is the capacity."""
    size = max(settings["memory"], settings["disk_size"] or 0)
    return bounded_blocks("A pool's memory", size // block_bytes, block_bytes)


def _notes(spec: ClusterSpec, profile: Profile) -> list[str]:
    engines, notes = engine_groups(spec), []
    if engines[0].model != profile.model:
        notes.append(f"The file names {engines[0].model}; the costs are the profile's model's.")
    if profile.device == "cpu" and any(group.gpus for group in engines):
        notes.append("The file has GPUs; the costs are a CPU's.")
    if sum(frontend["workers"] for frontend in _each(spec.of_kind("frontend"))) > 1:
        notes.append("One router stands for all frontends and workers.")
    if any((pool["disk_size"] or 0) > pool["memory"] for pool in _each(spec.of_kind("pool"))):
        notes.append("A pool's disk counts as memory: reading it takes no time.")
    return notes
