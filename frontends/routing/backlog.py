"""An engine's queue: what its load page says, corrected by what this router has sent it."""

from dataclasses import dataclass

from .route import Route


@dataclass(slots=True)
class _Claim:
    tokens: int  # to compute
    prompt_tokens: int


class Backlog:
    """A request is promised, sent and seen, in that order, until it is settled."""

    def __init__(self) -> None:
        self._promised: dict[Route, _Claim] = {}  # held back until a prefill engine has begun
        self._sent: dict[Route, _Claim] = {}  # oldest first
        self._seen: dict[Route, _Claim] = {}
        self._sent_tokens = self._seen_tokens = self._seen_prompt_tokens = 0
        self._arrivals: int | None = None
        self._page_tokens = self._page_requests = 0

    @property
    def requests(self) -> int:
        return self._page_requests + len(self._promised) + len(self._sent)

    @property
    def tokens(self) -> int:
        """The page counts a waiting prompt in full, even the part that will not be computed."""
        ours = min(self._page_tokens, self._seen_tokens)
        others = max(self._page_tokens - self._seen_prompt_tokens, 0)
        return ours + others + self._sent_tokens

    def promise(self, route: Route, tokens: int) -> None:
        self._promised[route] = _Claim(tokens, route.tokens)

    def send(self, route: Route) -> None:
        if claim := self._promised.pop(route, None):
            self._sent[route] = claim
            self._sent_tokens += claim.tokens

    def settle(self, route: Route) -> None:
        self._promised.pop(route, None)
        if claim := self._sent.pop(route, None):
            self._sent_tokens -= claim.tokens
        elif claim := self._seen.pop(route, None):
            self._seen_tokens -= claim.tokens
            self._seen_prompt_tokens -= claim.prompt_tokens

    def observe(self, queued_tokens: int, requests: int, finished_requests: int) -> None:
        """Requests reach an engine in order, so its count of arrivals says which are seen."""
        arrivals = requests + finished_requests
        new = 0 if self._arrivals is None else arrivals - self._arrivals
        for _ in range(min(new, len(self._sent))):
            route = next(iter(self._sent))
            claim = self._seen[route] = self._sent.pop(route)
            self._sent_tokens -= claim.tokens
            self._seen_tokens += claim.tokens
            self._seen_prompt_tokens += claim.prompt_tokens
        self._arrivals = arrivals
        self._page_tokens, self._page_requests = queued_tokens, requests

    def forget_page(self) -> None:
        self._arrivals = None
        self._page_tokens = self._page_requests = 0
