"""Measure decode speed under a JSON schema against none, on a real server over HTTP."""

import argparse
import asyncio
import os
import statistics

from ..errors import HostlessError
from .client import CHAT_COMPLETIONS, request_body
from .result_file import writable_path, write_json
from .servers import HOSTLESS_COMMAND, Launch, Server, run_and_exit, running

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
            raise HostlessError(f"a request failed ({cause}); the measure is not valid")
    return sum((tokens - 1) / (reply.ended_at - reply.chunk_times[0]) for reply in replies)


async def compare(server: Server, streams: int, tokens: int, rounds: int) -> dict[str, list[float]]:
    """The two take turns, and turns at going first."""
    speeds: dict[str, list[float]] = {"none": [], "schema": []}
    await decode_speed(server, streams, min(tokens, 8), constrained=True)  # loads llguidance
    for round in range(rounds):
        for side in sorted(speeds, reverse=bool(round % 2)):
            speeds[side].append(await decode_speed(server, streams, tokens, side == "schema"))
    return speeds


def row(streams: int, speeds: dict[str, list[float]]) -> str:
    ratios = [under / free for under, free in zip(speeds["schema"], speeds["none"], strict=True)]
    free, under, ratio = map(statistics.median, (speeds["none"], speeds["schema"], ratios))
    return (
        f"| {streams} | {free:.1f} | {under:.1f} | {ratio:.2f} ({min(ratios):.2f} to "
        f"{max(ratios):.2f}) | {'met' if ratio >= TARGET else 'missed'} |"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m hostless.bench.structured",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    add("--device", default="cpu", help="as for `hostless serve`")
    add("--streams", type=int, nargs="+", default=[1, 8], metavar="N", help="that run together")
    add("--tokens", type=int, default=64, metavar="N", help="of each reply")
    add("--rounds", type=int, default=5, metavar="N", help="turns for each side")
    add("--json", metavar="FILE", help="also write the figures to FILE")
    args = parser.parse_args()
    if min(*args.streams, args.rounds, args.tokens - 1) < 1:
        parser.error("--streams and --rounds must be 1 or more, and --tokens 2 or more")
    return args


async def run(args: argparse.Namespace) -> None:
    path = None if args.json is None else writable_path(args.json)
    command = [*HOSTLESS_COMMAND, "serve", args.model, "--device", args.device]
    results = {}
    async with running(Launch("Hostless", command, os.environ)) as server:
        print(f"| Streams | No schema, tokens/s | Schema, tokens/s | Ratio | Target of {TARGET} |")
        print("|---|---|---|---|---|")
        for streams in args.streams:
            results[str(streams)] = await compare(server, streams, args.tokens, args.rounds)
            print(row(streams, results[str(streams)]), flush=True)
    if path:
        write_json(path, {"settings": vars(args), "tokens_per_second": results})


if __name__ == "__main__":
    run_and_exit(run(parse_arguments()))
