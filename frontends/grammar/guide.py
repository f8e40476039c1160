"""Follows one reply through its grammar, and writes the mask for each next token."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Protocol

from ..api_error import ApiError, bad_field
from .lexicon import Lexicon
from .source import one_line

if TYPE_CHECKING:
    from llguidance import LLMatcher

INLINE_SECONDS = 0.002  # a grammar whose recent masks took longer works on a thread
HEAVY_MASK_SECONDS = 0.01  # after one such mask it stays there
HEAVY_COMPILE_SECONDS = 0.05  # and after such a compilation it starts there, and stays
_FADING = 0.9  # of the longest recent time, with each mask


class MaskWriter(Protocol):
    def write_mask(self, position: int, bits: bytearray, /) -> None: ...


class Grammar:
    """A compiled spec, shared by its guides.

    Their matchers share one lexer, which learns as it goes and is behind a lock. So a grammar
    works on one mask at a time, and the event loop never waits for that lock.
    """

    def __init__(
        self,
        start: "LLMatcher",
        first_mask: bytes,
        lexicon: Lexicon,
        param: str,
        threads: Executor,
        compile_seconds: float,
    ) -> None:
        self.start = start
        self.first_mask = first_mask
        self.may_be_empty = start.is_accepting()
        self.lexicon = lexicon
        self.param = param
        self.spoiled = False  # a limit that the lexer has hit stays hit
        self.compile_seconds = compile_seconds
        self.mask_seconds = 0.0
        self._threads = threads
        self._recent_seconds = 0.0
        self.heavy = compile_seconds > HEAVY_COMPILE_SECONDS
        self._waiting: deque[tuple[Guide, int]] = deque()  # the first is on a thread

    def guide(
        self,
        ticket: MaskWriter,
        first_position: int,
        stop_ids: Collection[int],
        on_failure: Callable[[ApiError], None],
    ) -> "Guide":
        """Writes the first mask. `on_failure` is called at most once, and never from in here."""
        return Guide(self, ticket, first_position, stop_ids, on_failure)

    def step(self, guide: "Guide", token: int) -> None:
        if not (self._waiting or self.heavy or self._recent_seconds > INLINE_SECONDS):
            guide.deliver(self._timed(guide, token))
            return
        self._waiting.append((guide, token))
        if len(self._waiting) == 1:
            self._start_on_thread()

    def _start_on_thread(self) -> None:
        while self._waiting and self._waiting[0][0].closed:
            self._waiting.popleft()
        if self._waiting:
            loop = asyncio.get_running_loop()
            work = loop.run_in_executor(self._threads, self._timed, *self._waiting[0])
            work.add_done_callback(self._back_from_thread)

    def _back_from_thread(self, work: "asyncio.Future[bytearray | ApiError]") -> None:
        guide, _ = self._waiting.popleft()
        self._start_on_thread()
        guide.deliver(work.result())

    def _timed(self, guide: "Guide", token: int) -> bytearray | ApiError:
        began = time.thread_time()
        try:
            return guide.mask_after(token)
        finally:
            spent = time.thread_time() - began
            self.mask_seconds += spent
            self._recent_seconds = max(spent, self._recent_seconds * _FADING)
            self.heavy |= spent > HEAVY_MASK_SECONDS


class Guide:
    def __init__(
        self,
        grammar: Grammar,
        ticket: MaskWriter,
        first_position: int,
        stop_ids: Collection[int],
        on_failure: Callable[[ApiError], None],
    ) -> None:
        self._grammar = grammar
        self._matcher: LLMatcher | None = None
        self._position = first_position
        self._stop_bits = [(id >> 3, 1 << (id & 7)) for id in stop_ids]
        self._listeners: tuple[MaskWriter, Callable[[ApiError], None]] | None = ticket, on_failure
        first = self._with_stop_ids(grammar.first_mask, grammar.may_be_empty)
        if isinstance(first, ApiError):
            asyncio.get_running_loop().call_soon(self.deliver, first)
        else:
            self.deliver(first)

    @property
    def closed(self) -> bool:
        return self._listeners is None

    def advance(self, token: int) -> None:
        """For each generated token that does not end the reply."""
        if not self.closed:
            self._grammar.step(self, token)

    def close(self) -> None:
        self._listeners = None

    def mask_after(self, token: int) -> bytearray | ApiError:
        """The grammar calls it, perhaps on a thread."""
        if self._matcher is None:
            self._matcher = self._grammar.start.deep_copy()
        matcher = self._matcher
        if self._grammar.heavy:
            self._grammar.lexicon.consume_without_gil(matcher, token)
        else:
            matcher.consume_token(token)
        bits = matcher.compute_bitmask()
        # A matcher that has failed allows the end token, which would make a false stop.
        if matcher.is_error():
            self._grammar.spoiled = True
            complaint = f"could not be followed to its end: {one_line(matcher.get_error())}."
            return bad_field(self._grammar.param, complaint, code="grammar_failed")
        return self._with_stop_ids(bits, matcher.is_accepting())

    def deliver(self, outcome: bytearray | ApiError) -> None:
        if self._listeners is None:
            return
        ticket, on_failure = self._listeners
        if isinstance(outcome, ApiError):
            self.close()
            on_failure(outcome)
        else:
            self._position += 1
            ticket.write_mask(self._position - 1, outcome)

    def _with_stop_ids(self, bits: bytes, complete: bool) -> bytearray | ApiError:
        """Stop ids are allowed where the reply is complete, and nowhere else."""
        lexicon = self._grammar.lexicon
        mask = bytearray(bits)
        mask[lexicon.end_id >> 3] &= ~(1 << (lexicon.end_id & 7))
        del mask[lexicon.mask_bytes :]
        for byte, bit in self._stop_bits:
            mask[byte] = mask[byte] | bit if complete else mask[byte] & ~bit
        if mask != bytes(len(mask)):
            return mask
        if complete:
            complaint = "is needed, as the model has no end token."
            return bad_field("stop_token_ids", complaint, code="grammar_failed")
        complaint = "allows no next token, unless it be one that would stop the reply too soon."
        return bad_field(self._grammar.param, complaint, code="grammar_failed")
