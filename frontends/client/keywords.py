"""Refuses a keyword that means nothing here, and says what to type instead."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from ...errors import HostlessError


def check_keywords(
    given: Iterable[object], known: Collection[str], hints: Mapping[str, str], taker: str
) -> None:
    for name in map(str, given):
        if name in hints:
            raise HostlessError(f"{taker} takes no `{name}`; {hints[name]}.")
        if name not in known:
            near = get_close_matches(name, known, n=1, cutoff=0.7)
            remedy = f"did you mean `{near[0]}`?" if near else "docs/python.md lists what it takes."
            raise HostlessError(f"{taker} takes no `{name}`; {remedy}")
