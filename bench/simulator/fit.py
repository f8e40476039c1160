"""Fits a step's costs to timings of a real engine."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .profile import StepCosts

FREE_TOKENS_TRIED = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_TERMS = ("step", "row", "token", "decode_position", "prompt_position")


class Sample(NamedTuple):
    """Some steps of one kind. The other fields are their totals."""

    seconds: float
    steps: int
    rows: int
    tokens: int
    decode_positions: float = 0
    prompt_positions: float = 0

    def terms(self, free_tokens: float) -> tuple[float, ...]:
        beyond = max(self.tokens - self.steps * free_tokens, 0)
        return self.steps, self.rows, beyond, self.decode_positions, self.prompt_positions


def fit(samples: Sequence[Sample]) -> tuple[StepCosts, float]:
    """The costs, none negative, with the least relative error; and its root mean square."""
    fits = []
    for free_tokens in FREE_TOKENS_TRIED:
        shares = np.array([np.divide(each.terms(free_tokens), each.seconds) for each in samples])
        error, costs = _least_squares(shares)
        fits.append((round(error, 9), free_tokens, costs))
    error, free_tokens, costs = min(fits)
    rounded = {term: float(f"{cost:.4g}") for term, cost in zip(_TERMS, costs, strict=True)}
    return StepCosts(free_tokens=float(free_tokens), **rounded), error


def _least_squares(shares: Any) -> tuple[float, list[float]]:
    """With so few terms, each choice of those that are not zero can be tried."""
    rows, terms = shares.shape
    scales = np.maximum(shares.max(axis=0), 1e-30)
    best = np.inf, [0.0] * terms
    for size in range(1, terms + 1):
        for chosen in map(list, combinations(range(terms), size)):
            costs = np.zeros(terms)
            costs[chosen] = np.linalg.lstsq((shares / scales)[:, chosen], np.ones(rows), None)[0]
            costs /= scales
            if costs.min() >= 0:
                best = min(best, (float(np.sqrt(np.mean((shares @ costs - 1) ** 2))), [*costs]))
    return best
