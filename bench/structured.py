"""Measure decode speed under a JSON schema against none, on a real server over HTTP."""

import argparse
import asyncio
from statistics import median

from .client import CHAT_COMPLETIONS, request_body
from .command import Results, add_model, invalid, new_parser, run_benchmark, whole
from .figure import Figure, ran_on
from .servers import Server, running, serve_launch
from .turns import rotated

TARGET = 0.9
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["engineer", "teacher", "doctor", "artist"]},
        "hobbies": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
        "story": {"type": "string", "maxLength": 200},
    },
    "required": ["name", "age", "role", "hobbies", "story"],
    "additionalProperties": False,
}


def schema_for(tokens: int) -> dict[str, object]:
    """No reply can be complete within `tokens`, so both sides generate exactly that many."""
    return {"type": "array", "items": PERSON, "minItems": tokens}


async def decode_speed(server: Server, streams: int, tokens: int, constrained: bool) -> float:
    """Tokens a second over all streams, each from its first token to its last."""
    bodies = []
    for number in range(streams):
        prompt = f"Describe {number + 5} people, as a JSON list."
        body = request_body(CHAT_COMPLETIONS, server.model, prompt, tokens, not constrained)
        if constrained:
            described = {"name": "people", "schema": schema_for(tokens)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        bodies.append(body)
    replies = await asyncio.gather(*(server.client.stream(CHAT_COMPLETIONS, b) for b in bodies))
    for reply in replies:
        if reply.failure or reply.output_tokens != tokens or not reply.chunk_times:
            cause = reply.failure or f"it had {reply.output_tokens} tokens, or no text"
            raise invalid(f"a request failed ({cause})")
    return sum((tokens - 1) / (reply.ended_at - reply.chunk_times[0]) for reply in replies)


async def compare(server: Server, streams: int, tokens: int, rounds: int) -> dict[str, list[float]]:
    """The two take turns, and turns at going first."""
    speeds: dict[str, list[float]] = {"none": [], "schema": []}
    await decode_speed(server, streams, min(tokens, 8), constrained=True)  # loads llguidance
    for round_number in range(rounds):
        for side in rotated(list(speeds), round_number):
            speeds[side].append(await decode_speed(server, streams, tokens, side == "schema"))
    return speeds


def figure(streams: int, speeds: dict[str, list[float]], device: str) -> Figure:
    ratios = [under / free for under, free in zip(speeds["schema"], speeds["none"], strict=True)]
    return Figure(
        name=f"Decode under a schema, {streams} stream{'s' * (streams > 1)}",
        unit="tokens/s",
        ours=speeds["schema"],
        peer=speeds["none"],
        peer_name="no schema",
        ratio=median(ratios),
        target_ratio=TARGET,
        ran_on=ran_on(device),
    )


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("structured", __doc__)
    add_model(parser)
    add = parser.add_argument
    add("--device", default="cpu", help="as for `hostless serve`")
    add("--streams", type=whole(), nargs="+", default=[1, 8], metavar="N", help="that run together")
    add("--tokens", type=whole(2), default=64, metavar="N", help="of each reply")
    add("--rounds", type=whole(), default=5, metavar="N", help="turns for each side")
    return parser.parse_args()


async def measure(args: argparse.Namespace) -> Results:
    async with running(serve_launch(args.model, "--device", args.device)) as server:
        found = {n: await compare(server, n, args.tokens, args.rounds) for n in args.streams}
    figures = [figure(streams, speeds, args.device) for streams, speeds in found.items()]
    return Results(figures, {"tokens_per_second": found})


if __name__ == "__main__":
    run_benchmark(measure, parse_arguments())
