"""Decode and prefill through a real engine and link, and the time that an engine takes to start."""

import asyncio
import os
import random
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from ....gpu_runtime.options import EngineOptions
from ....kernels import cache
from ...busy import busy_cores
from ...weight_bytes import bytes_read_by_a_step
from ..engines import PATIENCE_SECONDS, EngineProcess, Reading, Stream, is_idle, until
from ..probe import Findings, require
from .shapes import Workload

WARM_UP_TOKENS = LEAST_STEPS = 8
LOOK_SECONDS = 0.25
PREFILLS = 3
# Two, so that a thread that wakes finds no core free, and has to queue.
SPINNERS_PER_CPU = 2

_draw = random.Random(0)


def decode(workload: dict[str, Any], loop: str) -> Findings:
    """One stream with the CPU idle and with it busy, then a batch, then a long prompt."""
    work = msgspec.convert(workload, Workload)
    yield {"weight_bytes_per_step": bytes_read_by_a_step(work.model().program)}
    with EngineProcess(_options(work, loop), work.config) as engine:
        yield {"device": engine.ready.device, "graphs": engine.ready.footprint}
        yield {"idle": asyncio.run(_decode(engine, work, 1))}
        with busy_cores(os.sched_getaffinity(0), SPINNERS_PER_CPU) as spinners:
            busy = asyncio.run(_decode(engine, work, 1))
        yield {"busy": busy | {"spinning_processes": len(spinners)}}
        yield {"batch": asyncio.run(_decode(engine, work, work.streams))}
        yield {"prefill": asyncio.run(_prefill(engine, work))}


def start_up(workload: dict[str, Any]) -> Findings:
    """From the host's exec until it is ready, with the self-test of `--loop auto`."""
    work = msgspec.convert(workload, Workload)
    with tempfile.TemporaryDirectory(prefix="hostless-") as home:
        for name in ("cold_seconds", "warm_seconds"):
            options = _options(work, "auto")
            with EngineProcess(options, work.config, {"XDG_CACHE_HOME": home}) as engine:
                yield {name: engine.start_seconds, "device": engine.ready.device}
        with suppress(OSError):  # the later probes then compile nothing
            compiled = Path(home, *cache.folder().parts[-2:])
            shutil.copytree(compiled, cache.folder(), dirs_exist_ok=True)


def decode_figures(first: Reading, last: Reading, streams: int) -> dict[str, float]:
    """The rate is by the host's clock, and the rest by the GPU's."""
    steps, before, after = _steps(first, last), first.figures, last.figures
    return {
        "streams": streams,
        "steps": steps,
        "tokens_per_second": streams * steps / (last.seconds - first.seconds),
        "step_us": (after.step_ns - before.step_ns) / max(after.steps - before.steps, 1) / 1000,
        "mean_gap_us": (after.gap_ns - before.gap_ns) / max(after.gaps - before.gaps, 1) / 1000,
        "longest_gap_since_start_us": after.longest_gap_ns / 1000,
    }


async def _decode(engine: EngineProcess, work: Workload, count: int) -> dict[str, float]:
    async with engine.link() as link:
        limits = link.engine.limits
        length = min(limits.max_model_len, limits.kv_cache_tokens // count) - work.prompt_tokens
        streams = [Stream(link, _prompt(work, work.prompt_tokens), length) for _ in range(count)]
        for stream in streams:
            await stream.reach(WARM_UP_TOKENS)
        first, last = await _window(engine, work.window_seconds, count)
        for stream in streams:
            stream.cancel()
        await until(lambda: is_idle(engine.read().status), "the cancels")
    return decode_figures(first, last, count)


async def _window(engine: EngineProcess, seconds: float, streams: int) -> tuple[Reading, Reading]:
    """It is longer if steps are slow, and shorter if a stream reaches the end of its context."""
    first = last = engine.read()
    while last.seconds - first.seconds < seconds or _steps(first, last) < LEAST_STEPS:
        await asyncio.sleep(LOOK_SECONDS)
        reading = engine.read()
        if reading.status.running < streams or reading.seconds > first.seconds + PATIENCE_SECONDS:
            break
        last = reading
    require(_steps(first, last) >= LEAST_STEPS, "the streams ended at once, or stood still")
    return first, last


def _steps(first: Reading, last: Reading) -> int:
    return last.status.steps - first.status.steps


async def _prefill(engine: EngineProcess, work: Workload) -> dict[str, float]:
    """From the submission to the first token, as the frontend sees it."""
    spans, clock = [], asyncio.get_running_loop().time
    async with engine.link() as link:
        for _ in range(1 + PREFILLS):  # from the first, the scheduler learns how much a step takes
            prompt, began = _prompt(work, work.long_prompt_tokens), clock()
            await Stream(link, prompt, 1).reach(1)
            spans.append(clock() - began)
    tokens, seconds = work.long_prompt_tokens, median(spans[1:])
    return {"tokens": tokens, "seconds": seconds, "tokens_per_second": tokens / seconds}


def _prompt(work: Workload, tokens: int) -> list[int]:
    """Another each time, so that none is in the prefix cache."""
    return _draw.choices(range(work.config["vocab_size"]), k=tokens)


def _options(work: Workload, loop: str) -> EngineOptions:
    return EngineOptions(model="random", device="cuda", loop=loop, speculate="off", **work.options)
