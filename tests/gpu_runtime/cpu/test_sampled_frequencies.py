"""Sampled tokens follow the exact distribution, and one draw says nothing of another."""

import numpy as np
import pytest
from scipy import special, stats

from hostless.gpu_runtime.cpu.build import usable_builds
from support.engines import hosted
from support.links import generate, request

pytestmark = pytest.mark.slow

# The seeds are fixed, so this is the chance that a correct change to the sampler trips one test.
SIGNIFICANCE = 1e-4
REQUESTS, LENGTH = 100, 300
BUILDS = usable_builds()


def logits_for(vocabulary):
    """A few likely tokens, the first and the last among them, and a tail with a real share."""
    random = np.random.default_rng(vocabulary)
    logits = random.normal(size=vocabulary)
    likely = [0, *random.choice(np.arange(1, vocabulary - 1), 10, replace=False), vocabulary - 1]
    logits[likely] = np.log(vocabulary) + np.linspace(-0.5, -2.5, len(likely))
    return np.float32(logits)


def distribution(logits, temperature=1.0, min_p=0.0, top_k=0, top_p=1.0):
    weights = special.softmax(np.float64(logits) / temperature)
    weights[weights < min_p * weights.max()] = 0
    order = np.argsort(-weights)
    if top_k:
        weights[order[top_k:]] = 0
    heavier = np.cumsum(weights[order]) - weights[order]
    weights[order[heavier >= top_p * weights.sum()]] = 0
    return weights / weights.sum()


def fit(tokens, probabilities):
    """The p-value of a chi-square test, with rare tokens pooled in order of probability."""
    counts = np.bincount(tokens.ravel(), minlength=len(probabilities))
    if counts[probabilities == 0].any():
        return 0.0
    order = np.argsort(-probabilities)
    heavier = np.cumsum(probabilities[order]) - probabilities[order]
    pools = np.minimum(heavier * 100, 99).astype(int)
    observed, expected = (np.bincount(pools, x[order]) for x in (counts, probabilities))
    return stats.chisquare(observed[expected > 0], expected[expected > 0] * tokens.size).pvalue


def draws(engine, requests):
    return np.array([reply.ids for reply in generate(engine, *requests)])


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((size, build), id=f"{size}-{build.name}")
        for size in (401, 5003)
        for build in BUILDS
    ],
)
def subject(request, model_with_logits):
    size, build = request.param
    with hosted(model_with_logits(logits_for(size)), build) as engine:
        yield engine, logits_for(size)


# Each with the nearby settings that its draws must rule out.
@pytest.mark.parametrize(
    ("settings", "nearby"),
    [
        ({"temperature": 1.0}, [{"temperature": 0.96}, {"temperature": 1.04}]),
        ({"temperature": 0.4}, [{"temperature": 0.37}, {"temperature": 0.43}]),
        ({"temperature": 2.0}, [{"temperature": 1.8}, {"temperature": 2.2}]),
        ({"top_k": 5}, [{"top_k": 4}, {"top_k": 6}]),
        ({"top_k": 300}, [{"top_k": 280}, {"top_k": 400}]),
        ({"top_p": 0.4}, [{"top_p": 0.31}, {"top_p": 0.47}]),
        ({"top_p": 0.9}, [{"top_p": 0.89}, {"top_p": 0.93}]),
        ({"min_p": 0.3}, [{"min_p": 0.25}, {"min_p": 0.36}]),
        ({"min_p": 0.3, "temperature": 1.5}, [{"min_p": 0.3**0.667}]),
        (
            {"temperature": 1.3, "min_p": 0.001, "top_k": 10, "top_p": 0.8},
            [{"top_k": 0}, {"top_p": 1.0}, {"temperature": 1.0}],
        ),
        (
            {"temperature": 0.8, "min_p": 0.2, "top_k": 40, "top_p": 0.85},
            [{"min_p": 0.0}, {"top_p": 1.0}],
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_frequencies_match_the_exact_distribution(subject, settings, nearby):
    engine, logits = subject
    settings = {"temperature": 1.0} | settings
    tokens = draws(engine, [request([1], LENGTH, seed=n, **settings) for n in range(REQUESTS)])
    assert fit(tokens, distribution(logits, **settings)) > SIGNIFICANCE
    for change in nearby:
        assert fit(tokens, distribution(logits, **settings | change)) < SIGNIFICANCE, change


def test_the_bias_comes_before_temperature_and_truncation(subject):
    engine, logits = subject
    bias, settings = {0: -100.0, 7: 9.0, len(logits) - 1: 0.5}, {"temperature": 0.7, "top_k": 12}
    requests = [request([1], LENGTH, seed=n, logit_bias=bias, **settings) for n in range(REQUESTS)]
    biased = logits.copy()
    biased[list(bias)] += list(bias.values())
    assert fit(draws(engine, requests), distribution(biased, **settings)) > SIGNIFICANCE


@pytest.mark.parametrize(
    "identity",
    [
        lambda n: {"seed": n},
        lambda n: {"seed": n << 32},
        lambda n: {"seed": 2**64 - 1 - n},
        lambda n: {"seed": 0, "choice": n},
        lambda n: {"seed": n, "choice": REQUESTS - n},
    ],
    ids=["seeds", "high bits", "last seeds", "choices", "both"],
)
def test_draws_are_independent_across_positions_seeds_and_choices(subject, identity):
    engine, logits = subject
    requests = [
        request([1], LENGTH, temperature=1, top_k=6, **identity(n)) for n in range(REQUESTS)
    ]
    kept, ranks = np.unique(draws(engine, requests), return_inverse=True)
    ranks = ranks.reshape(REQUESTS, LENGTH)
    single = distribution(logits, top_k=6)[kept]
    pairs = {
        "along a reply": (ranks[:, ::2], ranks[:, 1::2]),
        "between replies": (ranks[::2], ranks[1::2]),
        "a position ahead": (ranks[::2, 1:], ranks[1::2, :-1]),
        "a position behind": (ranks[::2, :-1], ranks[1::2, 1:]),
    }
    for name, (first, second) in pairs.items():
        assert fit(first * len(kept) + second, np.outer(single, single).ravel()) > SIGNIFICANCE, (
            name
        )


def test_a_seed_gives_the_same_tokens_again_even_if_it_is_zero(subject):
    engine, _ = subject
    zero, again, one = draws(engine, [request([1], 50, temperature=1, seed=n) for n in (0, 0, 1)])
    assert zero.tolist() == again.tolist() != one.tolist()
