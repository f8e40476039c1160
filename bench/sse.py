"""An incremental parser of server-sent events."""

import codecs
from typing import NamedTuple

MAX_EVENT_BYTES = 4 << 20


class Event(NamedTuple):
    name: bytes
    data: bytes


class EventTooLargeError(Exception):
    pass


class EventParser:
    """Takes a stream's bytes, split anywhere, and gives each event as soon as it is whole."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, received: bytes) -> list[Event]:
        # A lone CR ends a line too, so one at the end was acted on without waiting for its LF.
        fresh = received.removeprefix(b"\n") if self._after_cr else received
        self._after_cr = received.endswith(b"\r")
        text = (self._partial_line + fresh).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, self._partial_line = text.split(b"\n")
        events = [event for line in lines if (event := self._take_line(line))]
        if len(self._partial_line) + len(self._data) > MAX_EVENT_BYTES:
            raise EventTooLargeError
        return events

    def _take_line(self, line: bytes) -> Event | None:
        if not line:
            event = Event(self._name, bytes(self._data[:-1]))
            self._name, self._data = b"", bytearray()
            return event if event.data else None
        field, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"event":
            self._name = value
        return None
