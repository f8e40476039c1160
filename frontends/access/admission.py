"""Bounds the queue: the choices that have been accepted and have no token yet."""

from collections import Counter
from collections.abc import Sequence

from ...nic.link import MOST_QUEUED_REQUESTS
from ..api_error import ApiError
from ..workers.board import TENANT_COUNTS, Board
from .keys import tenant_of

# One of several tenants may hold this many times the room that it leaves: 80% if it is alone.
SHARE_OF_ROOM = 4


class Admission:
    """The bound is on all workers together. Two that look at the same instant may both enter."""

    def __init__(
        self, most: int | None = None, board: Board | None = None, api_keys: Sequence[str] = ()
    ) -> None:
        self._most = most
        self._board = board = board or Board()
        self._queued, self._worker = board.queued, board.worker
        self._of_tenants = board.queued_of_tenants[board.worker]
        tenants = dict.fromkeys(map(tenant_of, api_keys))
        self._places = {tenant: at % TENANT_COUNTS for at, tenant in enumerate(tenants)}
        # This worker's choices by model, whose engines' links each have a bound of their own.
        self._at_models: dict[object, Counter[int]] = {}

    @property
    def queued(self) -> int:
        return sum(self._queued)

    @property
    def is_shared(self) -> bool:
        return len(self._places) > 1

    def enter(self, choices: int, tenant: str = "", model: object = None, engines: int = 1) -> None:
        """Takes all of a request's choices, or none. Each of them must `leave`."""
        if self._most is not None and (queued := self.queued) + choices > self._most:
            raise self._refusal(choices, queued, self._most)
        place = self._places.get(tenant, 0)
        if self.is_shared:
            here = self._at_models.get(model) or Counter()
            _check_share(choices, here[place], MOST_QUEUED_REQUESTS * engines - here.total())
            if self._most is not None:
                held = sum(counts[place] for counts in self._board.queued_of_tenants)
                _check_share(choices, held, self._most - self.queued)
            here[place] += choices
            self._at_models[model] = here
        self._queued[self._worker] += choices
        self._of_tenants[place] += choices

    def leave(self, choices: int = 1, tenant: str = "", model: object = None) -> None:
        """At a choice's first token, or at its end if it had none."""
        place = self._places.get(tenant, 0)
        self._queued[self._worker] -= choices
        self._of_tenants[place] -= choices
        if here := self._at_models.get(model):
            here[place] -= choices
            if not here.total():
                del self._at_models[model]

    @staticmethod
    def _refusal(choices: int, queued: int, most: int) -> ApiError:
        if choices > most:  # a 429 would be retried for ever
            return ApiError(
                400,
                f"The request makes {choices} choices, but the queue holds {most}: ask for fewer, "
                "or start the server with a larger --max-queued-requests.",
                code="too_many_choices",
            )
        return ApiError(
            429,
            f"The queue is full ({queued} of --max-queued-requests {most} are waiting, and this "
            f"request needs {choices}): send it again later.",
            code="queue_full",
        )


def _check_share(choices: int, held: int, room: int) -> None:
    if held and held + choices > SHARE_OF_ROOM * (room - choices):
        raise ApiError(
            429,
            f"This API key has {held} choices waiting, and the rest of the queue is kept for other "
            "keys: send the request again later.",
            code="queue_full",
        )
