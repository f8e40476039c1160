"""KL divergence from the few logprobs that an API gives."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Logprobs = NDArray[np.floating]  # one for each token of the vocabulary
LEAST_REST = 1e-6  # a smaller remainder is float32's rounding


def divergence(reference: Logprobs, other: Logprobs) -> float:
    """In nats. The terms that cancel in exact arithmetic cancel an error of normalisation here."""
    p, q = np.float64(reference), np.float64(other)
    return float(np.sum(np.exp(p) * (p - q - 1) + np.exp(q)))


def lumped_divergence(reference: Logprobs, listed: Mapping[int, float]) -> float:
    """With all tokens but the listed ones lumped into one, which can only lower it."""
    return divergence(_with_rest(reference[list(listed)]), _with_rest(np.array([*listed.values()])))


def _with_rest(logprobs: Logprobs) -> Logprobs:
    rest = max(1 - np.exp(logprobs, dtype=np.float64).sum(), LEAST_REST)
    return np.append(logprobs, np.log(rest))
