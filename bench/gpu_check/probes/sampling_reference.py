"""What the sampler must answer for one row, found the slow way: in float64, and by sorting."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from msgspec import structs

from ..batch import Run
from ..rig import Mismatch, compare

NOT_FINITE, MASK_MISSED, MASK_EMPTY = -1, -2, -3
LARGEST_LOGIT = 1e30
LEAST_TEMPERATURE, MOST_TEMPERATURE = 1e-5, 1e20
SHARE_TOLERANCE = 4e-6  # of the whole mass, which the kernels sum in float32
LOGPROB_TOLERANCE = 1e-5
AIMING_TRIES = 1 << 16


def uniform(seed: int, choice: Any, position: int) -> Any:
    """For one choice, or for an array of them."""

    def mix(value: Any) -> Any:
        value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return value ^ (value >> np.uint64(31))

    with np.errstate(over="ignore"):
        counter = np.asarray(choice, np.uint64) << np.uint64(32) | np.uint64(position)
        key = mix(np.uint64(seed) + np.uint64(0x9E3779B97F4A7C15))
        return (mix(key + mix(counter + np.uint64(1))) >> np.uint64(11)) * 2.0**-53


def check_row(
    run: Run, position: int, logits: torch.Tensor, vocab: int, answer: torch.Tensor
) -> float:
    """`answer` is HlLogprob as words: the chosen token's, and then the alternatives'."""
    tokens, logprobs = answer[:, 0].tolist(), answer.view(torch.float32)[:, 1]
    if not (logits.abs() <= LARGEST_LOGIT).all():
        _expect("token", tokens[0], NOT_FINITE)
        return 0.0
    if run.mask and position == len(run.tokens):
        empty = all(token >= vocab for token in run.mask.allowed)
        if run.mask.tag_error or empty:
            _expect("token", tokens[0], MASK_MISSED if run.mask.tag_error else MASK_EMPTY)
            return 0.0
    if not 0 <= tokens[0] < vocab:
        raise Mismatch(f"token {tokens[0]} is out of range")

    error = 0.0
    if position < len(run.tokens):
        _expect("given token", tokens[0], run.tokens[position])
    elif not run.sampling.temperature >= LEAST_TEMPERATURE:
        _expect("greedy token", tokens[0], int(adjust(run, logits[:vocab]).argmax()))
    else:
        error = _check_draw(run, adjust(run, logits[:vocab]), tokens[0])

    if run.sampling.logprobs is None:
        return max(error, compare(logprobs[:1], torch.zeros(1), 0))
    order = logits[:vocab].sort(descending=True, stable=True).indices
    best = order[: run.sampling.logprobs].tolist()
    _expect("alternatives", tokens[1 : 1 + len(best)], best)
    expected = logits.double().log_softmax(0)[[tokens[0], *best]].clamp(min=-LARGEST_LOGIT)
    return max(error, compare(logprobs[: len(expected)], expected, LOGPROB_TOLERANCE))


def adjust(run: Run, logits: torch.Tensor) -> torch.Tensor:
    """In float32, whose rounding decides what ties."""
    sampling, logits = run.sampling, logits.clone()
    for token, bias in run.biases.items():
        logits[token] = _bounded(logits[token] + bias)

    generated = run.tokens[run.prompt_tokens or len(run.tokens) :]
    counts = Counter(generated)
    seen = sorted(set(run.tokens))
    times = torch.tensor([float(counts[token]) for token in seen])
    before, repetition = logits[seen], sampling.repetition_penalty
    after = torch.where(before > 0, before / repetition, before * repetition)
    cost = sampling.frequency_penalty * times + sampling.presence_penalty
    logits[seen] = _bounded(torch.where(times > 0, after - cost, after))

    if len(generated) < sampling.min_tokens:
        logits[list(run.stop_ids)] = -2 * LARGEST_LOGIT
    if run.mask:
        banned = torch.ones(len(logits), dtype=torch.bool)
        banned[[token for token in run.mask.allowed if token < len(logits)]] = False
        logits[banned] = -math.inf
    return logits


def distribution(run: Run, logits: torch.Tensor, slack: float = 0, more: int = 0) -> torch.Tensor:
    """Of adjusted logits. `slack` widens top_p, and `more` tokens are kept than should be."""
    sampling, logits = run.sampling, logits.double()
    weights = ((logits - logits.max()) / min(sampling.temperature, MOST_TEMPERATURE)).exp()
    falling, order = logits.sort(descending=True)
    kept = int((weights >= min(sampling.min_p, 1)).sum()) if sampling.min_p > 0 else len(logits)
    if 0 < sampling.top_k < kept:
        kept = int((logits >= falling[sampling.top_k - 1]).sum())
    if sampling.top_p < 1:
        sums = weights[order[:kept]].cumsum(0)
        kept = min(int((sums < (sampling.top_p + slack) * sums[-1]).sum()) + 1, kept)
    weights *= logits >= falling[min(kept + more, len(logits)) - 1]
    return weights / weights.sum()


def aimed_at_cut_off(run: Run, logits: torch.Tensor, more: int) -> Run:
    """The run with a choice that draws the least likely token, if `more` too many are kept.

    A random draw would seldom notice a cut-off that is one token out.
    """
    shares = distribution(run, adjust(run, logits), more=more)
    token = int(shares.masked_fill(shares == 0, math.inf).argmin())
    middle = float(shares[:token].sum() + shares[token] / 2)
    numbers = uniform(run.sampling.seed, np.arange(AIMING_TRIES), len(run.tokens))
    choice = int(np.abs(numbers - middle).argmin())
    return replace(run, sampling=structs.replace(run.sampling, choice=choice))


def _check_draw(run: Run, logits: torch.Tensor, token: int) -> float:
    """How far the random number lies outside the token's stretch of the distribution."""
    number = float(uniform(run.sampling.seed, run.sampling.choice, len(run.tokens)))
    error = math.inf
    for slack in (0, -SHARE_TOLERANCE / 2, SHARE_TOLERANCE / 2):
        shares = distribution(run, logits, slack)
        if shares[token] > 0:
            start = float(shares[:token].sum())
            error = min(error, max(start - number, number - start - float(shares[token]), 0))
        if error <= SHARE_TOLERANCE:
            return error
    wanted = int((distribution(run, logits).cumsum(0) <= number).sum())
    raise Mismatch(f"token {token} was drawn, not {wanted}")


def _bounded(logits: torch.Tensor) -> torch.Tensor:
    return logits.nan_to_num(-LARGEST_LOGIT).clamp(-LARGEST_LOGIT, LARGEST_LOGIT)


def _expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Mismatch(f"{what}: {actual}, not {expected}")
