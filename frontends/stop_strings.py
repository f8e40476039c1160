"""Finds stop strings in text that arrives in pieces."""

from collections.abc import Sequence


class StopScanner:
    """Passes text on, but holds back whatever may yet become a stop string.

    The match that ends first wins, and then the longest, so how the text is split never matters.
    """

    def __init__(self, stops: Sequence[str], *, keep_match: bool = False) -> None:
        self._stops = stops
        self._keep_match = keep_match
        self._initials = {stop[0] for stop in stops}
        self.held = ""
        self.matched = False

    def add(self, new: str, *, may_stop: bool = True) -> str:
        """Returns the text that is now known to come before any match."""
        if not self.held and self._initials.isdisjoint(new):
            return new
        text = self.held + new
        if may_stop and (match := self._first_match(text)):
            end, start = match
            self.matched = True
            self.held = ""
            return text[: end if self._keep_match else start]
        safe = self._first_possible_start(text)
        self.held = text[safe:]
        return text[:safe]

    def _first_match(self, text: str) -> tuple[int, int] | None:
        """Its end and its start."""
        matches = []
        for stop in self._stops:
            # A match that lies wholly in the held text was passed over when it came.
            start = text.find(stop, max(0, len(self.held) - len(stop) + 1))
            if start >= 0:
                matches.append((start + len(stop), start))
        return min(matches, default=None)

    def _first_possible_start(self, text: str) -> int:
        for start, letter in enumerate(text):
            if letter in self._initials:
                tail = text[start:]
                if any(stop.startswith(tail) and stop != tail for stop in self._stops):
                    return start
        return len(text)
