"""Bounds the queue: the choices that have been accepted and have no token yet."""

from ..api_error import ApiError
from ..workers.board import Board


class Admission:
    """The bound is on all workers together. Two that look at the same instant may both enter."""

    def __init__(self, most: int | None = None, board: Board | None = None) -> None:
        self._most = most
        self._queued = board.queued if board else memoryview(bytearray(8)).cast("q")
        self._worker = board.worker if board else 0

    @property
    def queued(self) -> int:
        return sum(self._queued)

    def enter(self, choices: int) -> None:
        """Takes all of a request's choices, or none. Each of them must `leave`."""
        if self._most is not None and (queued := self.queued) + choices > self._most:
            raise self._refusal(choices, queued, self._most)
        self._queued[self._worker] += choices

    def leave(self, choices: int = 1) -> None:
        """At a choice's first token, or at its end if it had none."""
        self._queued[self._worker] -= choices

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
