from itertools import combinations

import pytest

from hostless.bench.sse import MAX_EVENT_BYTES, EventParser, EventTooLargeError

STREAM = "\ufeffdata: é\n\n: ping\n\nid: 1\nevent: error\ndata:a\ndata:  b\n\ndata: c\n\ndata: cut"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_events_are_the_same_wherever_the_stream_is_split(line_end):
    stream = STREAM.replace("\n", line_end).encode()
    for first, second in combinations(range(1, len(stream)), 2):
        parser = EventParser()
        pieces = stream[:first], stream[first:second], stream[second:]
        events = [event for piece in pieces for event in parser.feed(piece)]
        assert events == [(b"", "é".encode()), (b"error", b"a\n b"), (b"", b"c")]


@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_an_endless_line_or_event_is_refused(ending):
    parser = EventParser()
    piece = b"data: " + b"x" * (MAX_EVENT_BYTES * 2 // 3) + ending
    assert parser.feed(piece) == []
    with pytest.raises(EventTooLargeError):
        parser.feed(piece)
