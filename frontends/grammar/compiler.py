"""Compiles specs off the event loop, and remembers the results."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from ..vocabulary import Vocabulary
from .guide import Grammar
from .lexicon import Lexicon
from .source import refusal, source_of
from .spec import GrammarSpec


class Grammars:
    def __init__(self, vocabulary: Vocabulary, vocab_size: int) -> None:
        self._vocabulary = vocabulary
        self._vocab_size = vocab_size
        self._lexicon: Lexicon | None = None
        self._threads = ThreadPoolExecutor(1, thread_name_prefix="hostless-grammar")

    async def compile(self, spec: GrammarSpec, tenant: str = "") -> Grammar:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._build, spec)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _build(self, spec: GrammarSpec) -> Grammar:
        from llguidance import LLMatcher

        lexicon = self._lexicon = self._lexicon or Lexicon(self._vocabulary, self._vocab_size)
        start = LLMatcher(lexicon.tokenizer, source_of(spec, lexicon), log_level=0)
        first_mask = start.compute_bitmask()
        if start.is_error():
            raise refusal(spec, start.get_error())
        return Grammar(start, first_mask, lexicon, spec.param, self._threads)
