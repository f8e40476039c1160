"""Models, prompts and comparisons for the tests of what a device computes."""

import struct
from contextlib import contextmanager

import numpy as np
from safetensors.numpy import load_file, save_file

from hostless.ringbuf.records import MAX_TOP_LOGPROBS, End, Sampling
from hostless.testbed.tiny_models import VOCAB_SIZE
from support import oracle
from support.links import generate, request

# Keys and values in 16 bits make nearly all of the error. The mean shows a small, steady fault.
LARGEST_ERROR, MEAN_ERROR = 0.05, 0.003

# No size here is a whole number of vectors, panels or tiles in any build.
RAGGED = {
    "hidden_size": 42,
    "intermediate_size": 75,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 22,
    "vocab_size": VOCAB_SIZE + 14,
}

EXTREMES = [0.0, 1e-45, 1e-38, 1e-5, 1 - 2**-24, 1.0, 1e20, 1e30, 3.4e38, np.inf, np.nan]
FLOAT_SETTINGS = [name for name, kind in Sampling.__annotations__.items() if kind is float]


def random_ids(count, seed=0, below=VOCAB_SIZE):
    return np.random.default_rng([seed, count]).integers(0, below, count).tolist()


@contextmanager
def edited_tensors(folder):
    """For a checkpoint of one file in f32 or f16."""
    path = folder / "model.safetensors"
    tensors = {name: values.copy() for name, values in load_file(path).items()}
    yield tensors
    save_file(tensors, path, {"format": "pt"})


def outputs_together(engine, requests):
    replies = engine.generate_together(*requests)
    assert all(reply.final.reason is End.LENGTH for reply in replies), [r.final for r in replies]
    return [reply.outputs for reply in replies]


def outputs_alone(engine, requests):
    return [outputs_together(engine, [each])[0] for each in requests]


def assert_matches_transformers(engine, folder, prompt_tokens, new_tokens=8):
    """Compares every position of a prompt, and then of a greedy reply."""
    prompt = random_ids(prompt_tokens)
    scored = request(prompt, new_tokens, score_prompt=True, logprobs=MAX_TOP_LOGPROBS)
    positions, ids, logprobs, alternatives = zip(
        *outputs_together(engine, [scored])[0], strict=True
    )
    assert positions == tuple(range(1, prompt_tokens + new_tokens))
    assert list(ids[: prompt_tokens - 1]) == prompt[1:]
    expected = oracle.logprobs(folder, [prompt[0], *ids[:-1]])[:, :VOCAB_SIZE]

    listed = np.array(alternatives)
    listed_ids, listed_logprobs = listed[..., 0].astype(int), listed[..., 1]
    assert list(ids[prompt_tokens - 1 :]) == listed_ids[prompt_tokens - 1 :, 0].tolist()
    assert listed_ids.max() < VOCAB_SIZE
    likeliest = -np.sort(-expected)[:, :MAX_TOP_LOGPROBS]
    errors = np.abs(
        np.column_stack(
            [
                logprobs - expected[np.arange(len(ids)), ids],
                listed_logprobs - np.take_along_axis(expected, listed_ids, 1),
                listed_logprobs - likeliest,
            ]
        )
    )
    assert errors.max() < LARGEST_ERROR, errors.max()
    assert errors.mean() < MEAN_ERROR, errors.mean()


def assert_any_settings_give_valid_tokens(engine, requests):
    """The settings are a frontend's bytes, so they may be any bits at all."""
    vocabulary, random = engine.info.limits.vocab_size, np.random.default_rng(0)
    for reply in generate(engine, *(_wild_request(random, vocabulary) for _ in range(requests))):
        assert reply.final.reason in (End.LENGTH, End.STOP)
        assert reply.tokens
        for token in reply.tokens:
            for each, logprob in [(token.id, token.logprob), *token.alternatives]:
                assert each < vocabulary
                assert -np.inf < logprob <= 0


def _wild_request(random, vocabulary):
    def pick(choices):
        return choices[random.integers(len(choices))]

    def number():
        (any_bits,) = struct.unpack("f", random.bytes(4))
        return pick([any_bits, pick(EXTREMES), -pick(EXTREMES), random.uniform(0, 2)])

    def tokens():
        return random.integers(0, vocabulary, random.integers(1, 6)).tolist()

    return request(
        tokens(),
        4,
        stop_ids=tokens(),
        logit_bias={token: number() for token in tokens()[1:]},
        seed=int.from_bytes(random.bytes(8)),
        choice=pick([0, 2**32 - 1]),
        top_k=pick([0, 1, 2, vocabulary // 2, vocabulary - 1, vocabulary, 2**31, 2**32 - 1]),
        min_tokens=pick([0, 2, 2**32 - 1]),
        logprobs=pick([0, 1, MAX_TOP_LOGPROBS]),
        **{name: number() for name in FLOAT_SETTINGS if random.random() < 0.7},
    )
