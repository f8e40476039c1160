from hypothesis import given, settings
from hypothesis import strategies as st

from hostless.frontends.stop_strings import StopScanner


def letter_by_letter(text, stops, unstoppable):
    for end in range(unstoppable + 1, len(text) + 1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(lengths)], True
    return text, False


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(
    pieces=st.lists(st.text("abc", max_size=4), max_size=8),
    stops=st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=3),
    minimum=st.integers(0, 3),
)
def test_the_cut_does_not_depend_on_how_the_text_was_split(pieces, stops, minimum):
    scanner, sent = StopScanner(stops), ""
    for count, piece in enumerate(pieces):
        sent += scanner.add(piece, may_stop=count >= minimum)
        if scanner.matched:
            break
        assert not scanner.held or any(stop.startswith(scanner.held) for stop in stops)
    expected = letter_by_letter("".join(pieces), stops, len("".join(pieces[:minimum])))
    assert (sent + scanner.held, scanner.matched) == expected


def test_a_false_start_is_released_as_soon_as_it_fails():
    scanner = StopScanner(["END"])
    assert [scanner.add(piece) for piece in ["aE", "N", "E", "x"]] == ["a", "", "EN", "Ex"]
