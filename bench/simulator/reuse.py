"""How much of what an unlimited cache would reuse does a simulated cluster of H100s reuse?"""

import argparse
import time
from dataclasses import replace

from ...gpu_runtime.capacity import blocks_for
from ...gpu_runtime.options import EngineOptions
from ..servers import run_and_exit
from ..table import format_table
from ..traces import read_trace
from .figures import figures_of
from .layout import EngineLayout, Layout
from .profile import profile_path, read_profile
from .run import simulate
from .workload import Workload

ENGINES, ENGINE_TOKENS, POOL_TOKENS = 8, 400_000, 30_000_000
TARGET = 0.9


def clusters() -> dict[str, Layout]:
    profile = read_profile(profile_path("h100-llama-3-8b"))
    options = EngineOptions(model=profile.model, role="both", kv_cache_tokens=ENGINE_TOKENS)
    alone = Layout(profile=profile, engines=[EngineLayout.of(options, profile)] * ENGINES)
    pooled = replace(alone, pool_blocks=[blocks_for(POOL_TOKENS)])
    return {
        f"{routing}, {pool}": replace(layout, routing=routing)
        for pool, layout in (("pool", pooled), ("no pool", alone))
        for routing in ("cache-aware", "round-robin")
    }


def compare(workload: Workload) -> str:
    rows = [["Simulated", "reused", "local", "peer", "pool", "TTFT p50", "p99", "refused", "took"]]
    for label, layout in clusters().items():
        began = time.monotonic()
        figures = figures_of(simulate(layout, workload), workload)
        reuse, first = figures.reused_tokens, figures.time_to_first_token_ms
        parts = reuse.total, reuse.local, reuse.peer, reuse.pool
        shares = [f"{part / max(reuse.unlimited_cache, 1):.1%}" for part in parts]
        times = [f"{first.p50:,.0f} ms", f"{first.p99:,.0f} ms"] if first else ["", ""]
        took = f"{time.monotonic() - began:.0f} s"
        rows.append([label, *shares, *times, str(figures.refused), took])
    return (
        f"{format_table(rows)}\n\nShares are of the {reuse.unlimited_cache:,} tokens that one "
        f"unlimited cache reuses. The first row's target is {TARGET:.0%}."
    )


async def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("trace", metavar="TRACE", help="Mooncake's conversation trace")
    print(compare(Workload(read_trace(parser.parse_args().trace))))


if __name__ == "__main__":
    run_and_exit(main())
