"""Counts requests and their tokens as they pass. As in vLLM, each choice counts as a request."""

from collections.abc import Callable
from time import monotonic
from typing import Protocol

from ...nic.address import Address
from ...ringbuf.records import Request
from ..workers.board import Board
from .ledger import Ledger
from .series import EngineSeries


class Placed(Protocol):
    @property
    def engine(self) -> Address | None: ...


class Observer:
    """One model's. For use on one event loop."""

    def __init__(
        self, ledger: Ledger | None = None, key_of: Callable[[Address], str] = str
    ) -> None:
        """`key_of` says what stands for an engine in the ledger's keys."""
        self.ledger = ledger or Ledger(Board().kept[0])
        self.key_of = key_of
        self._series: dict[Address, EngineSeries] = {}

    def watch(self, request: Request, arrived: float, ticket: Placed) -> "Watch":
        """For a choice that has been submitted. `arrived` is by `time.monotonic`."""
        return Watch(self, request, arrived, ticket)

    def job(self, n: int, most_tokens: int, engine: Address | None) -> None:
        """For a prompt whose `n` choices have ended."""
        histograms = self.series(engine).histograms
        histograms["request_params_n"].observe(n)
        histograms["request_max_num_generation_tokens"].observe(most_tokens)

    def series(self, engine: Address | None) -> EngineSeries:
        """A request that ended before it had an engine counts with the first."""
        if engine is None:
            return next(iter(self._series.values()))
        if (series := self._series.get(engine)) is None:
            series = self._series[engine] = EngineSeries(self.ledger, self.key_of(engine))
        return series


class Watch:
    def __init__(
        self, observer: Observer, request: Request, arrived: float, ticket: Placed
    ) -> None:
        self._observer = observer
        self._prompt_tokens = len(request.prompt)
        self._max_tokens = request.max_tokens
        self._ticket: Placed | None = ticket
        self._tokens = 0
        self._arrived = self._first_at = self._last_at = arrived
        self._move_to(ticket.engine)

    def token(self, cached_tokens: int) -> None:
        """For each generated token, so it must stay well under a microsecond."""
        now = monotonic()
        if (ticket := self._ticket) is None:
            return
        if ticket.engine is not self._engine:
            self._move_to(ticket.engine)
        if self._tokens:
            self._observe_gap(now - self._last_at)
        else:
            self._first_at = now
            self._series.histograms["time_to_first_token_seconds"].observe(now - self._arrived)
            self._count_prompt(cached_tokens)
        self._generated[0] += 1
        self._tokens += 1
        self._last_at = now

    def end(self, finish_reason: str | None, cached_tokens: int, failed: bool) -> None:
        """`finish_reason` is None if it was cancelled or failed. Only the first call counts."""
        ticket, self._ticket = self._ticket, None  # a ticket leads back here, by its listener
        if ticket is None:
            return
        self._move_to(ticket.engine or self._engine)
        if failed or finish_reason is None:
            self._series.ends["error" if failed else "abort"][0] += 1
            return
        self._series.ends["length" if finish_reason == "length" else "stop"][0] += 1
        if not self._tokens:  # it only scored its prompt
            self._count_prompt(cached_tokens)
        decoding = self._last_at - self._first_at
        for name, value in (
            ("e2e_request_latency_seconds", monotonic() - self._arrived),
            ("request_decode_time_seconds", decoding),
            ("request_time_per_output_token_seconds", decoding / max(self._tokens - 1, 1)),
            ("request_prompt_tokens", self._prompt_tokens),
            ("request_prefill_kv_computed_tokens", max(self._prompt_tokens - cached_tokens, 0)),
            ("request_generation_tokens", self._tokens),
            ("request_params_max_tokens", self._max_tokens),
        ):
            self._series.histograms[name].observe(value)

    def _move_to(self, engine: Address | None) -> None:
        self._engine = engine
        self._series = series = self._observer.series(engine)
        self._observe_gap = series.histograms["inter_token_latency_seconds"].observe
        self._generated = series.counters["generation_tokens"]

    def _count_prompt(self, cached_tokens: int) -> None:
        counters = self._series.counters
        counters["prompt_tokens"][0] += self._prompt_tokens
        counters["prefix_cache_queries"][0] += self._prompt_tokens
        counters["prompt_tokens_cached"][0] += cached_tokens
        counters["prefix_cache_hits"][0] += cached_tokens
