"""Many streams, then many requests and cancels: nothing may fail, grow or stay held."""

import asyncio
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ..figure import Figure
from ..process_stats import memory
from .rig import SETTLE_TIMEOUT_S, Rig
from .traffic import Crowd, open_streams

WAVES = 5
WARM_UP_WAVES = 2
# After the warm-up. A leak adds to every wave; a largest batch so far touches a huge page once.
MOST_MEDIAN_GROWTH_MIB = 0.5  # in a wave
MOST_GROWTH_MIB = 8.0  # in all
POLL_S = 0.05


@dataclass(frozen=True, kw_only=True)
class Soak:
    streams: int
    # As the clients saw them.
    open_at_once: int
    whole: int
    left_queued: int
    left_in_prefill: int
    left_mid_stream: int
    # As the frontend and the engine counted them.
    ends: dict[str, int]
    abandoned_prompt_tokens: int  # computed for requests that were left before their first token
    held_credits: int
    free_blocks: int
    total_blocks: int
    mebibytes: dict[str, list[float]]  # proportional set sizes after each wave, less the KV pool

    @property
    def left(self) -> int:
        return self.left_queued + self.left_in_prefill + self.left_mid_stream

    def problems(self) -> list[str]:
        found = []
        if self.open_at_once < self.streams:
            found.append(f"only {self.open_at_once} of {self.streams} streams were open at once")
        if self.ends["error"]:
            found.append(f"{self.ends['error']} requests failed")
        # A client may leave before the frontend has read its request.
        if not self.left_mid_stream <= self.ends["abort"] <= self.left:
            found.append(f"{self.left} clients left, but {self.ends['abort']} were cancelled")
        if self.ends["length"] != self.streams + self.whole:
            read = self.streams + self.whole
            found.append(f"{self.ends['length']} requests ran to their end, but {read} were read")
        if self.free_blocks != self.total_blocks:
            found.append(f"{self.total_blocks - self.free_blocks} blocks are still held")
        if self.held_credits:
            found.append(f"{self.held_credits} of the rings' credits are still held")
        for side, sizes in self.mebibytes.items():
            growths = [after - before for before, after in pairwise(sizes[WARM_UP_WAVES - 1 :])]
            if median(growths) > MOST_MEDIAN_GROWTH_MIB or sum(growths) > MOST_GROWTH_MIB:
                found.append(f"the {side} grew by {sum(growths):.1f} MiB once warm")
        return found

    def figures(self) -> list[Figure]:
        before_a_token = self.left_queued + self.left_in_prefill
        summary = (
            f"{self.open_at_once:,} streams were open at once. Then {self.whole:,} requests were "
            f"read and {self.left:,} left, {before_a_token:,} of them before a token. "
            f"{self.free_blocks:,} of {self.total_blocks:,} blocks are free."
        )
        faults = Figure(
            name="Faults in the soak",
            unit="",
            ours=[len(self.problems())],
            lower_is_better=True,
            target=0,
            ran_on="real hardware",
            note="; ".join(self.problems()) or summary,
        )
        growths = [
            Figure(
                name=f"Growth of the {side}, once warm",
                unit="MiB",
                ours=[sizes[-1] - sizes[WARM_UP_WAVES - 1]],
                lower_is_better=True,
                target=MOST_GROWTH_MIB,
                ran_on="real hardware",
            )
            for side, sizes in self.mebibytes.items()
        ]
        return [faults, *growths]


async def soak(rig: Rig, streams: int, requests: int) -> Soak:
    ends_before, abandoned_before = await _ends(rig), await _abandoned_prompt_tokens(rig)
    crowd = Crowd(rig)
    # The streams leave much of the heap free, where a leak would hide. So some requests go first.
    mebibytes = await _waves(rig, crowd, requests // 2, "before the streams")
    open_at_once = await open_streams(rig, streams)
    mebibytes |= await _waves(rig, crowd, requests, "after the streams")
    status, _ = await rig.at_rest()
    return Soak(
        streams=streams,
        open_at_once=open_at_once,
        whole=crowd.whole,
        left_queued=crowd.left_before_a_token["queued"],
        left_in_prefill=crowd.left_before_a_token["prefill"],
        left_mid_stream=crowd.left_mid_stream,
        ends={reason: count - ends_before[reason] for reason, count in (await _ends(rig)).items()},
        abandoned_prompt_tokens=await _abandoned_prompt_tokens(rig) - abandoned_before,
        held_credits=await _credits_once_settled(rig),
        free_blocks=status.free_blocks,
        total_blocks=status.total_blocks,
        mebibytes=mebibytes,
    )


async def _waves(rig: Rig, crowd: Crowd, requests: int, when: str) -> dict[str, list[float]]:
    pids = {f"frontend {when}": rig.frontend.pid, f"engine {when}": rig.engine_pid}
    mebibytes: dict[str, list[float]] = {side: [] for side in pids}
    for wave in range(WAVES):
        await crowd.send(len(range(wave, requests, WAVES)))
        await _credits_once_settled(rig)
        for side, pid in pids.items():
            size = memory(pid)  # the KV pool has a fixed size, and is touched as it is used
            mebibytes[side].append((size.total - size.kv) / 2**20)
    return mebibytes


async def _credits_once_settled(rig: Rig) -> int:
    """The last cancels may still be on their way."""
    for _ in range(round(SETTLE_TIMEOUT_S / POLL_S)):
        await asyncio.sleep(POLL_S)
        held = sum([await rig.metric(f"ring_{k}_credits_in_use") for k in ("request", "page")])
        if not held:
            break
    return held


async def _ends(rig: Rig) -> dict[str, int]:
    return {
        reason: await rig.metric("request_success_total", finished_reason=reason)
        for reason in ("length", "abort", "error")
    }


async def _abandoned_prompt_tokens(rig: Rig) -> int:
    """All that the device computed, less its decodes and the prompts that led to a token."""
    status, _ = await rig.at_rest()
    decodes = status.generated_tokens - await rig.metric("time_to_first_token_seconds_count")
    answered = await rig.metric("prompt_tokens_total")
    answered -= await rig.metric("prompt_tokens_cached_total")
    return status.computed_tokens - decodes - answered
