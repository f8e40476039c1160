"""Small simulated clusters, with costs in round numbers."""

from msgspec.structs import replace

from hostless.bench.simulator.figures import figures_of
from hostless.bench.simulator.layout import EngineLayout, Layout
from hostless.bench.simulator.profile import LinkCosts, Profile, StepCosts
from hostless.bench.simulator.run import simulate
from hostless.bench.simulator.workload import Workload
from hostless.bench.traces import Trace, TracedRequest
from hostless.gpu_runtime.options import EngineOptions

RUN = 64  # tokens of a prompt that one number stands for
STEP, TOKEN, BLOCK = 0.01, 0.0001, 0.0002  # seconds
PROFILE = Profile(
    model="round",
    device="cpu",
    measured_on="paper",
    sources={},
    step_seconds=StepCosts(
        step=STEP, row=0, token=TOKEN, free_tokens=0, decode_position=0, prompt_position=0
    ),
    link=LinkCosts(latency=0, bytes_per_second=4096 / BLOCK),
    block_bytes=4096,
    attention_parity=1_000_000,
    vocab_size=1000,
    max_positions=4096,
    kv_cache_tokens=65536,
    max_num_batched_tokens=512,
)


def profile_with(**step_seconds):
    return replace(PROFILE, step_seconds=replace(PROFILE.step_seconds, **step_seconds))


def cluster(*roles, profile=PROFILE, pool_blocks=(), routing="cache-aware", queue=None, **options):
    engines = [
        EngineLayout.of(EngineOptions(model="round", role=role, **options), profile)
        for role in roles
    ]
    return Layout(
        profile=profile,
        engines=engines,
        pool_blocks=pool_blocks,
        routing=routing,
        most_queued=queue,
    )


def request(seconds, document, tokens, output=1):
    """Prompts of one document start alike."""
    runs = range(document << 20, (document << 20) - (-tokens // RUN))
    return TracedRequest(seconds, tokens, output, tuple(runs))


def workload(*requests):
    return Workload(Trace(requests, RUN))


def served(layout, *requests):
    """Each request's outcome, and the figures."""
    load = workload(*requests)
    run = simulate(layout, load)
    return run.outcomes, figures_of(run, load)


def wait(outcome):
    return outcome.first_token_at - outcome.arrived_at
