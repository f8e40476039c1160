"""How a launch tells the operator where it is."""

from typing import Protocol


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def waiting(self, what: str) -> None:
        """What the launch waits for, until the next call."""
