"""Compiles specs off the event loop, and remembers the results."""

import asyncio
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..api_error import ApiError, shutting_down
from ..vocabulary import Vocabulary
from .guide import Grammar
from .lexicon import Lexicon
from .source import refusal
from .spec import GrammarSpec
from .trial import Trial
from .trial_process import STACK_BYTES, matcher_of

COMPILE_THREADS = 2
MASK_THREADS = 2
MAX_COMPILING = 256  # distinct specs, waiting or in work
MAX_WAIT_SECONDS = 30.0
MAX_CACHED = 512
# llguidance does not say how much memory a grammar holds. It grows with the work done on it.
MAX_CACHED_SECONDS = 5.0
RETIREMENT_SECONDS = 2.5  # of masks, by when a lexer may have come near its limits

# With the tenant, as the time to compile would tell one tenant what schemas another uses.
Key = tuple[str, str, str]


class Grammars:
    """For one event loop. It loads and starts nothing until the first spec comes."""

    def __init__(self, vocabulary: Vocabulary, vocab_size: int) -> None:
        self._make_lexicon = partial(Lexicon, vocabulary, vocab_size)
        self._lexicon: Lexicon | None = None
        self._lexicon_lock = threading.Lock()
        self._compilers = ThreadPoolExecutor(COMPILE_THREADS, "hostless-grammar")
        self._maskers = ThreadPoolExecutor(MASK_THREADS, "hostless-mask")
        self._trials = [Trial() for _ in range(COMPILE_THREADS)]
        self._idle_trials: queue.LifoQueue[Trial] = queue.LifoQueue()  # one process mostly does
        for trial in self._trials:
            self._idle_trials.put(trial)
        self._compiling: dict[Key, asyncio.Future[Grammar | ApiError]] = {}
        self._cache: dict[Key, Grammar | ApiError] = {}  # the least recently used first
        self._closed = False

    async def compile(self, spec: GrammarSpec, tenant: str = "") -> Grammar:
        if self._closed:
            raise shutting_down()
        key = tenant, spec.name, spec.param
        outcome = self._recall(key) or await self._await(self._compilation(key, spec))
        if isinstance(outcome, ApiError):  # a copy: the cached one would gather tracebacks
            raise ApiError(outcome.status, str(outcome), param=outcome.param, code=outcome.code)
        return outcome

    def close(self) -> None:
        """Fails what is still compiling. Guides go on."""
        self._closed = True
        self._compilers.shutdown(wait=False)
        self._cache.clear()
        for trial in self._trials:
            trial.close()
        while not self._idle_trials.empty():
            self._idle_trials.get().forget_process()

    def _recall(self, key: Key) -> Grammar | ApiError | None:
        outcome = self._cache.pop(key, None)
        if outcome is None:
            return None
        if isinstance(outcome, Grammar) and (
            outcome.spoiled or outcome.mask_seconds > RETIREMENT_SECONDS
        ):
            return None
        self._cache[key] = outcome
        return outcome

    def _compilation(self, key: Key, spec: GrammarSpec) -> asyncio.Future[Grammar | ApiError]:
        if key not in self._compiling:
            if len(self._compiling) >= MAX_COMPILING:
                raise _busy()
            deadline = time.monotonic() + MAX_WAIT_SECONDS
            loop = asyncio.get_running_loop()
            # This may start a thread, on whose stack must fit whatever passed its trial.
            usual = threading.stack_size(2 * STACK_BYTES)
            try:
                work = loop.run_in_executor(self._compilers, self._work, spec, deadline)
            finally:
                threading.stack_size(usual)
            work.add_done_callback(partial(self._remember, key))
            self._compiling[key] = work
        return self._compiling[key]

    async def _await(self, work: asyncio.Future[Grammar | ApiError]) -> Grammar | ApiError:
        # This does not cancel the work, for which others may be waiting.
        done, _ = await asyncio.wait([work], timeout=MAX_WAIT_SECONDS)
        return work.result() if done else _busy()

    def _remember(self, key: Key, work: asyncio.Future[Grammar | ApiError]) -> None:
        del self._compiling[key]
        outcome = work.result()
        if self._closed or (isinstance(outcome, ApiError) and outcome.status != 400):
            return
        self._cache[key] = outcome
        seconds = sum(map(_seconds, self._cache.values())) - _seconds(outcome)
        while len(self._cache) > MAX_CACHED or seconds > MAX_CACHED_SECONDS:
            seconds -= _seconds(self._cache.pop(next(iter(self._cache))))

    def _work(self, spec: GrammarSpec, deadline: float) -> Grammar | ApiError:
        if self._closed:
            return shutting_down()
        if time.monotonic() > deadline:
            return _busy()
        try:
            return self._build(spec)
        except ApiError as error:
            return error.with_traceback(None)

    def _build(self, spec: GrammarSpec) -> Grammar:
        with self._lexicon_lock:
            lexicon = self._lexicon = self._lexicon or self._make_lexicon()
        try:
            trial = self._idle_trials.get_nowait()
        except queue.Empty:  # `close` took them
            raise shutting_down() from None
        try:
            source = trial.passed(spec, lexicon)
        finally:
            self._idle_trials.put(trial)
        began = time.thread_time()
        start = matcher_of(lexicon.tokenizer, source)
        first_mask = start.compute_bitmask()
        if start.is_error():
            raise refusal(spec, start.get_error())
        seconds = time.thread_time() - began
        return Grammar(start, first_mask, lexicon, spec.param, self._maskers, seconds)


def _seconds(outcome: Grammar | ApiError) -> float:
    return outcome.compile_seconds + outcome.mask_seconds if isinstance(outcome, Grammar) else 0.0


def _busy() -> ApiError:
    return ApiError(429, "Too many grammars are waiting to be compiled: try again.")
