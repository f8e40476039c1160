"""KL divergence from the few logprobs that an API gives."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Logprobs = NDArray[np.floating]
LEAST_REST = 1e-6  # a smaller remainder is float32's rounding


def lumped_divergence(reference: ArrayLike, other: ArrayLike) -> float:
    """In nats, from the logprobs of the same tokens. All the others are lumped into one."""
    p, q = _with_rest(reference), _with_rest(other)
    # In exact arithmetic the last two terms cancel. Here they cancel an error of normalisation.
    return float(np.sum(p * np.log(p / q) - p + q))


def _with_rest(logprobs: ArrayLike) -> NDArray[np.float64]:
    shares = np.exp(np.asarray(logprobs, np.float64))
    return np.append(shares, max(1 - shares.sum(), LEAST_REST))
