"""The program that tries each grammar first. It runs by its path, and imports none of Hostless.

Each line in is answered by one line out. The first line in holds the tokens.
"""

import json
import resource
import signal
import sys
import threading
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

MAX_MEMORY_BYTES = 2 << 30
STACK_BYTES = 32 << 20
# For one mask. The library's defaults fail on an object with 500 optional properties.
MAX_ALTERNATIVES = 25_000
MAX_PARSER_ITEMS = 500_000


def tokenizer_of(tokens: Sequence[bytes]) -> "LLTokenizer":
    """The last token is the end token. No text is ever forced, so none is ever tokenized."""
    from llguidance import LLTokenizer, TokenizerWrapper

    described = SimpleNamespace(tokens=tokens, eos_token_id=len(tokens) - 1, bos_token_id=None)
    return LLTokenizer(TokenizerWrapper(described), slices=[])


def matcher_of(tokenizer: "LLTokenizer", source: str) -> "LLMatcher":
    from llguidance import LLMatcher, LLParserLimits

    limits = LLParserLimits(
        max_items_in_row=MAX_ALTERNATIVES, step_max_items=MAX_PARSER_ITEMS, verbose_errors=False
    )
    return LLMatcher(tokenizer, source, log_level=0, limits=limits)


def _try(tokenizer: "LLTokenizer", rules: list[Any]) -> tuple[str, str]:
    """llguidance's source, and what is wrong with it."""
    from llguidance.gbnf_to_lark import any_to_lark

    try:
        grammars = [
            {"name": name, "lark_grammar": any_to_lark(text) if may_be_gbnf else text}
            for name, text, may_be_gbnf in rules
        ]
    except Exception as error:  # the converter raises nothing narrower
        return "", f"it is neither Lark nor GBNF: {error}"
    source = json.dumps({"grammars": grammars})
    matcher = matcher_of(tokenizer, source)
    matcher.compute_bitmask()
    return source, matcher.get_error()


def _serve(cpu_seconds: float) -> None:
    count, spellings = json.loads(sys.stdin.readline())
    tokens = [b""] * count
    for id, spelling in spellings:
        tokens[id] = bytes.fromhex(spelling)
    tokenizer = tokenizer_of(tokens)
    import llguidance.gbnf_to_lark  # noqa: F401 (before the clock starts)

    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # its signal ends the process
        print(json.dumps(_try(tokenizer, json.loads(line))), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    threading.stack_size(STACK_BYTES)
    threading.Thread(target=_serve, args=[float(sys.argv[1])]).start()
