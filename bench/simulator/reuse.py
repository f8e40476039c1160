"""How much of what an unlimited cache would reuse does a simulated cluster of H100s reuse?"""

import argparse
from dataclasses import replace

from ...gpu_runtime.capacity import blocks_for
from ...gpu_runtime.options import EngineOptions
from ..command import Results, new_parser, run_benchmark
from ..figure import Figure
from ..traces import read_trace
from .figures import Figures, figures_of
from .layout import EngineLayout, Layout
from .profile import profile_path, read_profile
from .run import simulate
from .workload import Workload

ENGINES, ENGINE_TOKENS, POOL_TOKENS = 8, 400_000, 30_000_000
JUDGED, TARGET_PERCENT = "cache-aware, pool", 90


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


def reuse_figure(label: str, found: Figures) -> Figure:
    reuse, first = found.reused_tokens, found.time_to_first_token_ms
    whole = max(reuse.unlimited_cache, 1)
    note = (
        f"Of {whole:,} tokens: {reuse.local / whole:.1%} local, {reuse.peer / whole:.1%} from a "
        f"peer, {reuse.pool / whole:.1%} from the pool. {found.refused} requests were refused."
    )
    if first:
        note += f" First token: {first.p50:,.0f} ms at p50, {first.p99:,.0f} at p99."
    return Figure(
        name=f"Reuse, {label}",
        unit="% of one unlimited cache's",
        ours=[100 * reuse.total / whole],
        target=TARGET_PERCENT if label == JUDGED else None,
        ran_on="simulator",
        note=note,
    )


def measure(args: argparse.Namespace) -> Results:
    workload = Workload(read_trace(args.trace))
    found = {
        label: figures_of(simulate(layout, workload), workload)
        for label, layout in clusters().items()
    }
    return Results([reuse_figure(*each) for each in found.items()], {"clusters": found})


if __name__ == "__main__":
    parser = new_parser("simulator.reuse", __doc__)
    parser.add_argument("trace", metavar="TRACE", help="Mooncake's conversation trace")
    run_benchmark(measure, parser.parse_args())
