"""The order in which the sides of a comparison run."""

from collections.abc import Sequence
from typing import TypeVar

Side = TypeVar("Side")


def rotated(sides: Sequence[Side], round_number: int) -> list[Side]:
    """Each goes first in turn, so that a drift in the machine's speed favours none."""
    cut = round_number % len(sides)
    return [*sides[cut:], *sides[:cut]]
