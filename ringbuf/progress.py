"""How far a request has got: all that is needed to go on with it, on any engine."""

import msgspec

from .mask import Mask
from .records import End, Request


class Progress(msgspec.Struct, gc=False):
    """It counts only what the request's listener has heard."""

    generated: list[int] = []
    scored: int = 0  # tokens of the prompt
    cached_tokens: int | None = None  # as first reported: a resend hits its own blocks
    mask: Mask | None = None  # the last that was written
    submitted_at: float | None = None  # first, by the clock of its dispatchers

    @property
    def events(self) -> int:
        return self.scored + len(self.generated)

    def ending(self, request: Request) -> End | None:
        """How the request ends, if only its final event is missing. A device would go on."""
        if self.generated and self.generated[-1] in request.stop_ids:
            return End.STOP
        to_score = len(request.prompt) - 1 if request.score_prompt else 0
        if self.events and self.events == to_score + request.max_tokens:
            return End.LENGTH
        return None
