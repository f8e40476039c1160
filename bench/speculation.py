"""One stream's speed with `--speculate auto` and `off`, on text with and without repeats.

Two servers answer the same requests in turns. Their replies must be equal on the CPU device.
"""

import argparse
from contextlib import AsyncExitStack
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from .client import CHAT_COMPLETIONS, request_body
from .command import Results, add_model, invalid, new_parser, run_benchmark, whole
from .figure import Figure, ran_on
from .reply import Choice, Reply
from .servers import Server, running, serve_launch
from .turns import rotated

DRAFT = """\
The harbour at Port Ellery opens at six, when the first fishing boats return from the northern \
banks. Mr Dalton, who has kept the customs house for thirty years, weighs each catch on a brass \
scale and writes the result in a green ledger. By eight the market is crowded with cooks, \
innkeepers and children on their way to school. Prices fall quickly after noon, because nobody has \
enough ice to keep fish overnight. In winter the road over the hills is often closed by snow, so \
flour and lamp oil must come by sea. Last autumn the council voted to build a second pier, \
although Mr Dalton warned that the sand would shift and block the channel. Work began in March. \
Visitors can watch it from the old lighthouse, which is open on Sundays and has a small museum of \
maps, ropes and model ships. The keeper sells tea there, and will gladly tell anyone about the \
great storm that once carried a schooner into the churchyard."""
PHRASE_WORDS = 3


class Workload(NamedTuple):
    name: str
    prompt: str
    temperature: float
    target_ratio: float
    repeated: tuple[float, float]  # the least and the most share of its phrases seen before


WORKLOADS = (
    Workload(
        "edit this text",
        f"{DRAFT}\n\nRepeat the text above, but replace Mr Dalton with Mrs Okafor.",
        temperature=0,
        target_ratio=1.8,
        repeated=(0.5, 1),
    ),
    Workload(
        "text with no repeats",
        "Write a long story about a journey across a desert.",
        temperature=1,
        target_ratio=0.97,
        repeated=(0, 0.05),
    ),
)


@dataclass(slots=True)
class KeptReply(Reply):
    text: str = ""

    def take_choice(self, choice: Choice, now: float) -> None:
        Reply.take_choice(self, choice, now)
        self.text += choice.output() or ""


class Turn(NamedTuple):
    text: str
    tokens_per_second: float
    accepted: int
    drafted: int


def repeated_share(prompt: str, reply: str) -> float:
    """Of the reply's phrases, those that came earlier in it or in the prompt."""

    def phrases(text: str) -> list[tuple[str, ...]]:
        words = text.split()
        return list(zip(*(words[i:] for i in range(PHRASE_WORDS)), strict=False))

    written = phrases(reply)
    return 1 - len(set(written) - set(phrases(prompt))) / max(len(written), 1)


async def take_turn(server: Server, work: Workload, tokens: int, seed: int) -> Turn:
    """The counts hold once the prompt is cached, so that it takes one step."""

    async def counts() -> list[int]:
        names = "node_steps_total", "node_computed_tokens_total"
        return [sum(await server.figures(name)) for name in names]

    body = request_body(CHAT_COMPLETIONS, server.model, work.prompt, tokens, ignore_eos=True)
    body |= {"temperature": work.temperature, "seed": seed}
    before, reply = await counts(), KeptReply()
    await server.client.stream(CHAT_COMPLETIONS, body, reply)
    if reply.failure or reply.output_tokens != tokens:
        raise invalid(f"a reply was cut short ({reply.failure})", "try another --model")
    steps, computed = (now - then for now, then in zip(await counts(), before, strict=True))
    prefilled = (reply.input_tokens or 0) - (reply.cached_tokens or 0)
    seconds = reply.ended_at - reply.sent_at
    return Turn(reply.text, tokens / seconds, tokens - steps, computed - prefilled - (steps - 1))


async def compare(on: Server, off: Server, work: Workload, args: argparse.Namespace) -> Figure:
    turns: dict[str, list[Turn]] = {on.name: [], off.name: []}
    for server in on, off:
        await take_turn(server, work, tokens=2, seed=0)
    for seed in range(args.rounds):
        for server in rotated((on, off), seed):
            turns[server.name].append(await take_turn(server, work, args.tokens, seed))
    ours, theirs = turns[on.name], turns[off.name]
    pairs = list(zip(ours, theirs, strict=True))
    if args.device == "cpu" and any(a.text != b.text for a, b in pairs):
        raise invalid("speculation changed a reply", "report this as a bug")
    if any(turn.drafted or turn.accepted for turn in theirs):
        raise invalid("the steps of the server without speculation do not add up")
    repeated = median(repeated_share(work.prompt, turn.text) for turn in ours)
    if not work.repeated[0] <= repeated <= work.repeated[1]:
        raise invalid(f"{repeated:.0%} of {work.name!r} repeats", "try another --model")
    accepted, drafted = sum(turn.accepted for turn in ours), sum(turn.drafted for turn in ours)
    return Figure(
        name=f"Speculation, {work.name}",
        unit="tokens/s",
        ours=[turn.tokens_per_second for turn in ours],
        peer=[turn.tokens_per_second for turn in theirs],
        peer_name=off.name,
        ratio=median(a.tokens_per_second / b.tokens_per_second for a, b in pairs),
        target_ratio=work.target_ratio,
        ran_on=ran_on(args.device),
        note=f"{repeated:.0%} of its phrases repeat; {accepted} of {drafted} drafted tokens were "
        f"accepted, in {args.rounds * args.tokens} generated",
    )


async def measure(args: argparse.Namespace) -> Results:
    async with AsyncExitStack() as stack:
        servers = []
        for mode in "auto", "off":
            flags = ["--device", args.device, "--speculate", mode]
            if args.device == "cuda":
                flags += ["--gpu-memory-utilization", "0.4"]  # both are on one GPU
            launch = serve_launch(args.model, *flags, name=f"--speculate {mode}")
            servers.append(await stack.enter_async_context(running(launch)))
        on, off = servers
        return Results([await compare(on, off, work, args) for work in WORKLOADS])


if __name__ == "__main__":
    parser = new_parser("speculation", __doc__)
    add_model(parser, "one that follows instructions")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of both servers")
    parser.add_argument("--rounds", type=whole(1), default=7, help="turns of each server")
    parser.add_argument("--tokens", type=whole(2), default=180, help="of each reply")
    run_benchmark(measure, parser.parse_args())
