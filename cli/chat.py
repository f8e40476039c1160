"""Talk to the model of any OpenAI-compatible server."""

import argparse
import math
import sys

from .arguments import count, seconds
from .remote import add_url, api_key

KEY_VARIABLES = ("HOSTLESS_API_KEY", "OPENAI_API_KEY")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_url(parser)
    text = "the model to ask for (default: the server's first)"
    add("--model", "--model-name", metavar="NAME", help=text)
    add("--system", "--system-prompt", metavar="TEXT", help="a system message")
    text = "send this and any piped input, print the reply and exit"
    add("-q", "--quick", metavar="MESSAGE", help=text)
    add("--api-key", metavar="KEY", help=f"(default: {' or '.join(KEY_VARIABLES)})")
    text = "(default: the server's)"
    add("--max-tokens", type=count(1, 2**31 - 1), metavar="N", help=f"in each reply {text}")
    add("--temperature", type=_temperature, metavar="T", help=text)
    text = "give up a reply that takes longer (default: %(default)g)"
    add("--timeout", type=seconds(0.1), default=3600.0, metavar="SECONDS", help=text)


def run(args: argparse.Namespace) -> int:
    from ..bench.client import split_url
    from .console import prompt
    from .console.conversation import Conversation
    from .console.safe_text import tolerate_any_character

    tolerate_any_character()
    conversation = Conversation(
        split_url(args.url)[0],
        api_key(args.api_key, *KEY_VARIABLES),
        args.timeout,
        model=args.model,
        system=args.system,
        fields={"max_tokens": args.max_tokens, "temperature": args.temperature},
    )
    if args.quick is None and sys.stdin.isatty():
        return prompt.converse(conversation)
    return prompt.ask_once(conversation, args.quick)


def _temperature(typed: str) -> float:
    try:
        if 0 <= float(typed) < math.inf:
            return float(typed)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{typed!r} is no number from 0 up")
