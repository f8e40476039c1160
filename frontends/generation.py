"""One running request: hears the engine's tokens and turns them into pieces of the reply."""

import asyncio

import msgspec

from ..nic.address import Address
from ..ringbuf.records import End, Final, Token
from .api_error import ApiError
from .detokenizer import Detokenizer
from .fleet.fleet import Fleet, FleetTicket
from .jobs import Echo, Job
from .stop_strings import StopScanner
from .vocabulary import Vocabulary

_FINISH_REASONS = {End.STOP: "stop", End.LENGTH: "length"}
_FAILURE_STATUSES = {End.INVALID: 400, End.TOO_LARGE: 400, End.DRAINING: 503, End.LINK_LOST: 503}


class Piece(msgspec.Struct, gc=False):
    """Text that may be sent, and a token to report logprobs for. Held text comes later."""

    text: str
    token: Token | None = None
    offset: int = 0  # where the token starts in the whole text


class Generation:
    """A fleet's listener. The plain reply and the stream are made from the same pieces."""

    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self.job = job
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.ended = False
        self.finish_reason: str | None = None
        self.error: ApiError | None = None
        self._prompt_tokens = len(job.request.prompt)
        self._stop_ids = frozenset(job.request.stop_ids)
        self._with_logprobs = job.request.sampling.logprobs is not None
        self._detokenizer = Detokenizer(vocabulary)
        self._detokenizer.continue_from(job.request.prompt)
        self._scanner = StopScanner(job.stop_strings) if job.stop_strings else None
        self._pieces = [self._echo_piece(job.echo)] if job.echo else []
        self._characters = len(job.echo.text) if job.echo else 0
        self._ticket: FleetTicket | None = None
        self._last_engine: Address | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def engine(self) -> Address | None:
        """The one that is answering, or that did last."""
        return self._ticket.engine if self._ticket else self._last_engine

    def start(self, fleet: Fleet) -> None:
        self._ticket = fleet.submit(self.job.request, self)

    def cancel(self) -> None:
        if self._ticket is not None:
            self._last_engine = self._ticket.engine
            self._ticket.cancel()
            self._ticket = None  # it refers back to us; no cycle is left for the collector

    def fail(self, error: ApiError) -> None:
        if not self.ended:
            self.error = error
            self._end()

    def news(self) -> asyncio.Future[None]:
        """Done at the end, and for a stream also when a token comes."""
        self._waiter = asyncio.get_running_loop().create_future()
        if self.ended:
            self._wake()
        return self._waiter

    def has_pieces(self) -> bool:
        return bool(self._pieces)

    def take(self, limit: int | None = None) -> list[Piece]:
        taken = self._pieces[:limit]
        del self._pieces[:limit]
        return taken

    def on_token(self, token: Token) -> None:
        self.cached_tokens = token.cached_tokens
        if token.position >= self._prompt_tokens:
            self._add_generated(token)
        elif self.job.echo:
            self._pieces.append(Piece("", token, self.job.echo.token_starts[token.position]))
        if self.job.stream:
            self._wake()

    def on_final(self, final: Final) -> None:
        self.cached_tokens = max(self.cached_tokens, final.cached_tokens)
        if final.reason not in _FINISH_REASONS:
            cause = final.detail or f"The engine ended the request: {final.reason.name}."
            status = _FAILURE_STATUSES.get(final.reason, 500)
            self.fail(ApiError(status, cause, code=final.reason.name.lower()))
            return
        self.finish_reason = _FINISH_REASONS[final.reason]
        rest = self._detokenizer.finish()
        if self._scanner:
            rest = self._scan(self._scanner, rest) + self._scanner.held
        if rest:
            self._pieces.append(Piece(rest))
        self._end()

    def _add_generated(self, token: Token) -> None:
        self.completion_tokens += 1
        text = "" if token.id in self._stop_ids else self._detokenizer.add(token.id)
        offset = self._characters
        self._characters += len(text)
        if self._scanner:
            text = self._scan(self._scanner, text)
        if self._with_logprobs:
            self._pieces.append(Piece(text, token, offset))
        elif text:
            self._pieces.append(Piece(text))
        if self.finish_reason:
            self._end()

    def _scan(self, scanner: StopScanner, text: str) -> str:
        # Like a stop id, a stop string can end only after the first `min_tokens` tokens.
        may_stop = self.completion_tokens > self.job.request.sampling.min_tokens
        text = scanner.add(text, may_stop=may_stop)
        if scanner.matched:
            self.finish_reason = "stop"
        return text

    def _echo_piece(self, echo: Echo) -> Piece:
        # The engine cannot score the first token, as nothing comes before it.
        first = Token(0, self.job.request.prompt[0], 0.0, (), 0)
        return Piece(echo.text, first if self._with_logprobs else None)

    def _end(self) -> None:
        self.ended = True
        self.cancel()
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
