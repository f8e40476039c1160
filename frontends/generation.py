"""One running choice: hears the engine's tokens and turns them into pieces of the reply."""

from typing import Protocol

from ..nic.address import Address
from ..ringbuf.records import End, Final, Request, Token
from .api_error import ApiError
from .bell import Bell
from .detokenizer import Detokenizer
from .fleet.fleet import Fleet, FleetTicket
from .grammar import Guide
from .jobs import Job
from .metrics.observer import Observer
from .pieces import Piece, Splitter
from .prompts import Echo
from .stop_strings import StopScanner
from .vocabulary import Vocabulary

_FINISH_REASONS = {End.STOP: "stop", End.LENGTH: "length"}
_FAILURE_STATUSES = {
    End.INVALID: 400,
    End.TOO_LARGE: 400,
    End.EMPTY_MASK: 400,
    End.DRAINING: 503,
    End.LINK_LOST: 503,
}


class Owner(Protocol):
    def on_prompt_done(self, generation: "Generation") -> None:
        """The engine has computed its prompt. This comes before `on_end`, unless it fails."""

    def on_end(self, generation: "Generation") -> None: ...

    def fail(self, error: ApiError) -> None: ...


class Generation:
    """A fleet's listener. The plain reply and the stream are made from the same pieces."""

    def __init__(
        self, job: Job, index: int, request: Request, vocabulary: Vocabulary, bell: Bell
    ) -> None:
        self.job = job
        self.index = index
        self.request = request
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.ended = False
        self.finish_reason: str | None = None  # stays None if it is cancelled or fails
        self.echoed: list[Piece] = []  # the prompt's pieces, for its other choices
        self._bell = bell
        self._stream = job.stream
        self._prompt_tokens = len(request.prompt)
        self._stop_ids = frozenset(request.stop_ids)
        self._silent_ids = frozenset() if job.shows_stop and not job.grammar else self._stop_ids
        self._with_tokens = request.sampling.logprobs is not None or job.returns_ids
        self._detokenizer = Detokenizer(vocabulary, hidden=job.hidden_ids)
        stops = job.stop_strings
        self._scanner = StopScanner(stops, keep_match=job.shows_stop) if stops else None
        self._splitter = Splitter(job.new_parser(), job.shows_reasoning) if job.new_parser else None
        self._plain = not (
            self._with_tokens or self._splitter or job.grammar or job.usage_in_every_chunk
        )
        self._echo = job.prompts[index // job.n].echo
        self._characters = len(self._echo.text) if self._echo else 0
        self._pieces: list[Piece] = []
        # These refer back to it, so they are dropped at the end and no cycle is left.
        self._owner: Owner | None = None
        self._ticket: FleetTicket | None = None
        self._guide: Guide | None = None
        self._last_engine: Address | None = None

    @property
    def engine(self) -> Address | None:
        """The one that is answering, or that did last."""
        return self._ticket.engine if self._ticket else self._last_engine

    @property
    def reasoning_tokens(self) -> int:
        return self._splitter.reasoning_tokens if self._splitter else 0

    def start(
        self, owner: Owner, fleet: Fleet, observer: Observer, first: "Generation | None"
    ) -> None:
        """`first` is the choice that has computed the prompt. Raises LinkDown or QueueFull."""
        if first is None:
            self._ticket = fleet.submit(self.request, self)
            if self._echo:
                self._add_echoed(self._echo_piece(self._echo))
        else:
            self._ticket = fleet.submit(self.request, self, beside=first.engine)
            self._pieces += first.echoed
        self._owner = owner
        self._watch = observer.watch(self.request, self.job.arrived, self._ticket)
        if grammar := self.job.grammar:
            stop_ids = self.request.stop_ids
            self._guide = grammar.guide(self._ticket, self._prompt_tokens, stop_ids, owner.fail)
            self._detokenizer.take_tokens_as_they_are()
        else:
            self._detokenizer.continue_from(self.request.prompt)

    def end(self, *, failed: bool = False) -> None:
        """Cancels the request if it still runs. It may be called at any time, and again."""
        self.ended = True
        if self._guide is not None:
            self._guide.close()
        if self._ticket is not None:
            self._last_engine = self._ticket.engine
            self._ticket.cancel()
            self._watch.end(self.finish_reason, self.cached_tokens, failed)
        self._owner = self._ticket = self._guide = None

    def has_pieces(self) -> bool:
        return bool(self._pieces)

    def take(self, limit: int | None = None) -> list[Piece]:
        taken = self._pieces[:limit]
        del self._pieces[:limit]
        return taken

    def on_token(self, token: Token) -> None:
        if token.position > self._prompt_tokens:
            self._add_generated(token)
        else:
            self._add_early(token)
        if self._stream:
            self._bell.ring()

    def on_final(self, final: Final) -> None:
        assert self._owner is not None
        self.cached_tokens = max(self.cached_tokens, final.cached_tokens)
        if final.reason not in _FINISH_REASONS:
            cause = final.detail or f"The engine ended the request: {final.reason.name}."
            status = _FAILURE_STATUSES.get(final.reason, 500)
            self._owner.fail(ApiError(status, cause, code=final.reason.name.lower()))
            return
        if not self.completion_tokens:
            self._owner.on_prompt_done(self)
        self.finish_reason = _FINISH_REASONS[final.reason]
        rest = self._detokenizer.finish()
        if self._scanner:
            rest = self._scan(self._scanner, rest) + self._scanner.held
        self._finish(rest)

    def _add_early(self, token: Token) -> None:
        """A scored token of the prompt, or the first of the reply."""
        assert self._owner is not None
        self.cached_tokens = token.cached_tokens
        if token.position == self._prompt_tokens:
            self._owner.on_prompt_done(self)
            self._add_generated(token)
        elif self._echo:
            self._add_echoed(Piece("", token, self._echo.token_starts[token.position]))

    def _add_generated(self, token: Token) -> None:
        self.completion_tokens += 1
        self._watch.token(self.cached_tokens)
        text = "" if token.id in self._silent_ids else self._detokenizer.add(token.id)
        offset = self._characters
        self._characters += len(text)
        if self._scanner:
            text = self._scan(self._scanner, text)
        if not self._plain:
            if self._guide and not self._is_last(token):
                self._guide.advance(token.id)
            self._add_piece(text, token if self._with_tokens else None, offset)
        elif text:
            self._pieces.append(Piece(text))
        if self.finish_reason:
            self._finish("")

    def _is_last(self, token: Token) -> bool:
        full = self.completion_tokens == self.request.max_tokens
        return full or token.id in self._stop_ids or self.finish_reason is not None

    def _add_piece(self, text: str, token: Token | None, offset: int, last: bool = False) -> None:
        piece = Piece(text, token, offset, self.completion_tokens)
        if self._splitter:
            self._splitter.split(piece, last)
        if piece.text or token or piece.deltas:
            self._pieces.append(piece)

    def _scan(self, scanner: StopScanner, text: str) -> str:
        # Like a stop id, a stop string can end only after the first `min_tokens` tokens.
        may_stop = self.completion_tokens > self.request.sampling.min_tokens
        text = scanner.add(text, may_stop=may_stop)
        if scanner.matched:
            # Under a grammar, "stop" promises a complete reply.
            self.finish_reason = "length" if self.job.grammar else "stop"
        return text

    def _finish(self, rest: str) -> None:
        assert self._owner is not None
        self._add_piece(rest, None, 0, last=True)
        if self._splitter and self._splitter.made_calls and self.finish_reason == "stop":
            cut = self._scanner and self._scanner.matched and self._splitter.ended_in_a_call
            self.finish_reason = "length" if cut else "tool_calls"
        owner = self._owner
        self.end()
        owner.on_end(self)

    def _add_echoed(self, piece: Piece) -> None:
        self._pieces.append(piece)
        if self.job.n > 1:
            self.echoed.append(piece)

    def _echo_piece(self, echo: Echo) -> Piece:
        # The engine cannot score the first token, as nothing comes before it.
        first = Token(0, self.request.prompt[0], 0.0, (), 0)
        return Piece(echo.text, first if self.request.score_prompt else None)
