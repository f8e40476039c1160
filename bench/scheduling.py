"""Time to first token of short prompts among long ones, under each `--scheduling-policy`.

Two servers get the same requests at the same seeded times, one after the other. The times are
spread so that the engine, at the speed that it shows first, is busy for `--load` of the run.
"""

import argparse
import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from statistics import fmean
from typing import NamedTuple

from .checkpoint import read_checkpoint
from .command import Results, add_model, invalid, new_parser, number, run_benchmark, whole
from .figure import Figure, ran_on
from .prompts import PromptMaker
from .reply import Reply
from .servers import Server, running, serve_launch
from .summary import percentile
from .turns import rotated

SHORT_TOKENS = 24
NEW_TOKENS = 4
TIMED_SHORTS = 3
TARGET_RATIO = 3


class Arrival(NamedTuple):
    at: float
    prompt: list[int]


class Outcome(NamedTuple):
    short_ms: list[float]  # times to first token, sorted
    long_ms: list[float]
    tokens_per_busy_second: float


async def ask(server: Server, word_id: int, prompt: list[int], after: float = 0) -> Reply:
    await asyncio.sleep(after)
    reply = await server.stream_word(word_id, prompt, NEW_TOKENS)
    if reply.failure or (reply.input_tokens, reply.output_tokens) != (len(prompt), NEW_TOKENS):
        raise invalid(f"a request failed ({reply.failure})", "try a lower --long-tokens")
    if reply.cached_tokens:
        raise invalid("a prompt came from the prefix cache", "try another --seed")
    return reply


def draw_arrivals(
    lengths: Sequence[int], seconds: float, prompts: PromptMaker[int], rng: random.Random
) -> list[Arrival]:
    """A Poisson process, given its count."""
    return [Arrival(rng.uniform(0, seconds), prompts.make(length)) for length in lengths]


def busy_seconds(replies: Sequence[Reply]) -> float:
    """In which any request was open."""
    total = covered = 0.0
    for reply in sorted(replies, key=lambda reply: reply.sent_at):
        total += max(reply.ended_at - max(reply.sent_at, covered), 0)
        covered = max(covered, reply.ended_at)
    return total


async def replay(server: Server, word_id: int, arrivals: Sequence[Arrival]) -> Outcome:
    replies = await asyncio.gather(*(ask(server, word_id, prompt, at) for at, prompt in arrivals))
    waits: dict[bool, list[float]] = {True: [], False: []}
    for reply in replies:
        waits[reply.input_tokens == SHORT_TOKENS].append(1000 * reply.time_to_first_token)
    tokens = sum(len(arrival.prompt) + NEW_TOKENS for arrival in arrivals)
    return Outcome(sorted(waits[True]), sorted(waits[False]), tokens / busy_seconds(replies))


def figures(ours: Sequence[Outcome], theirs: Sequence[Outcome], device: str) -> list[Figure]:
    def figure(
        name: str, of: Callable[[Outcome], float], unit: str = "ms", target: float | None = None
    ) -> Figure:
        return Figure(
            name=name,
            unit=unit,
            ours=[*map(of, ours)],
            peer=[*map(of, theirs)],
            peer_name="--scheduling-policy fcfs",
            lower_is_better=unit == "ms",
            target_ratio=target,
            ran_on=ran_on(device),
        )

    short, long = "First token of short prompts", "First token of long prompts"
    return [
        figure(f"{short}, p99", lambda run: percentile(run.short_ms, 99), target=TARGET_RATIO),
        figure(f"{short}, p50", lambda run: percentile(run.short_ms, 50)),
        figure(f"{long}, mean", lambda run: fmean(run.long_ms)),
        figure(f"{long}, most", lambda run: run.long_ms[-1]),
        figure("Throughput while busy", lambda run: run.tokens_per_busy_second, "tokens/s"),
    ]


async def measure(args: argparse.Namespace) -> Results:
    word_ids = list(read_checkpoint(args.model).word_ids.values())
    word_id, rng = word_ids[0], random.Random(args.seed)
    prompts = PromptMaker(word_ids, rng)
    lengths = [args.long_tokens] * args.long + [SHORT_TOKENS] * args.short
    async with AsyncExitStack() as stack:
        servers = []
        for policy in "priority", "fcfs":
            flags = ["--device", args.device, "--scheduling-policy", policy]
            flags += ["--gpu-memory-utilization", "0.4"] if args.device == "cuda" else []
            launch = serve_launch(args.model, *flags, name=policy)
            servers.append(await stack.enter_async_context(running(launch)))

        async def seconds_alone(server: Server, length: int) -> float:
            return busy_seconds([await ask(server, word_id, prompts.make(length))])

        shorts = [await seconds_alone(each, SHORT_TOKENS) for each in servers * TIMED_SHORTS]
        longs = [await seconds_alone(each, args.long_tokens) for each in servers]
        seconds = (args.short * min(shorts) + args.long * min(longs)) / args.load
        outcomes: dict[str, list[Outcome]] = {server.name: [] for server in servers}
        for round_number in range(args.rounds):
            arrivals = draw_arrivals(lengths, seconds, prompts, rng)
            for server in rotated(servers, round_number):
                outcomes[server.name].append(await replay(server, word_id, arrivals))
    found = figures(outcomes["priority"], outcomes["fcfs"], args.device)
    found[0].note = (
        f"{args.short} prompts of {SHORT_TOKENS} tokens and {args.long} of {args.long_tokens} in "
        f"{seconds:.1f} s; alone they take {1000 * min(shorts):.0f} ms and {min(longs):.2f} s"
    )
    return Results(found, {"outcomes": outcomes})


if __name__ == "__main__":
    parser = new_parser("scheduling", __doc__)
    add = parser.add_argument
    add_model(parser)
    add("--device", choices=["cpu", "cuda"], default="cpu", help="of both servers")
    add("--short", type=whole(1), default=100, help=f"prompts of {SHORT_TOKENS} tokens")
    add("--long", type=whole(1), default=3, help="prompts of --long-tokens")
    add("--long-tokens", type=whole(SHORT_TOKENS + 1), default=2000, help="of a long prompt")
    add("--load", type=number(0.01), default=0.8, help="their time alone, over that of the run")
    add("--rounds", type=whole(1), default=1, help="each with its own arrivals")
    add("--seed", type=whole(0), default=0, help="of the prompts and arrivals")
    run_benchmark(measure, parser.parse_args())
