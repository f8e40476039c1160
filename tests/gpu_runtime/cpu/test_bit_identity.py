"""A request's logprobs do not depend on how it was scheduled, or on who else was there."""

import itertools
import os

import msgspec
import numpy as np
import pytest

from hostless.gpu_runtime.cpu.build import usable_builds
from hostless.ringbuf.records import BLOCK_TOKENS, End
from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support.engines import hosted
from support.links import generate, request
from support.numerics import RAGGED, edited_tensors, outputs_alone, outputs_together, random_ids

BUILDS = usable_builds()
MODELS = {
    "full": ("qwen3", RAGGED | {"intermediate_size": 801}),  # deeper than a matmul's slice
    "window": ("mistral", RAGGED | {"dtype": "f16", "sliding_window": 270}),
    "experts": ("qwen3_moe", RAGGED | {"moe_intermediate_size": 139}),
}
PENALISED = {
    "temperature": 0.9,
    "top_k": 50,
    "top_p": 0.95,
    "repetition_penalty": 1.3,
    "presence_penalty": 0.5,
    "frequency_penalty": 0.2,
}
# Alone, a decode past 256 tokens is split by segment; with all of these running, it is not.
REQUESTS = [
    request(random_ids(length), 40, logprobs=5, seed=length, **style)
    for length, style in zip([1, 15, 16, 33, 240, 500, 600], itertools.cycle([{}, PENALISED]))
]
TOKENS_TO_COMPUTE = sum(len(each.prompt) + each.max_tokens - 1 for each in REQUESTS)


class Subject:
    """A model and a build, with what each request gives when it has the engine to itself."""

    def __init__(self, folder, build):
        self.folder, self.build = folder, build
        with self.engine(enable_prefix_caching=False) as engine:
            self.alone = outputs_alone(engine, REQUESTS)
            status = engine.status()
        assert (status.computed_tokens, status.cache_hit_tokens) == (TOKENS_TO_COMPUTE, 0)
        self.steps_alone = status.steps

    def engine(self, **options):
        """The tests count steps and tokens. test_speculation.py ties speculation to these."""
        return hosted(self.folder, self.build, speculate="off", **options)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            (model, build),
            id=f"{model}-{build.name}",
            marks=() if (model, build) == ("full", BUILDS[0]) else pytest.mark.slow,
        )
        for model in MODELS
        for build in (BUILDS[:1] if model == "experts" else BUILDS)
    ],
)
def subject(request, tmp_path_factory):
    model, build = request.param
    architecture, options = MODELS[model]
    return Subject(write_tiny_model(tmp_path_factory.mktemp(model), architecture, **options), build)


def test_in_a_batch(subject):
    with subject.engine() as engine:
        assert outputs_together(engine, REQUESTS) == subject.alone
        assert engine.status().steps < subject.steps_alone * 0.75


@pytest.mark.parametrize("budget", [1, 2, 7, 16, 17, 100, 2000])
def test_at_any_chunk_size(subject, budget):
    with subject.engine(max_num_batched_tokens=budget) as engine:
        assert outputs_together(engine, REQUESTS) == subject.alone
        status = engine.status()
    assert status.computed_tokens == TOKENS_TO_COMPUTE
    assert TOKENS_TO_COMPUTE / budget <= status.steps != subject.steps_alone


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_with_any_number_of_threads(subject, threads):
    with subject.engine(threads=threads, enable_prefix_caching=False) as engine:
        assert outputs_together(engine, REQUESTS) == subject.alone
        assert outputs_alone(engine, REQUESTS[-1:]) == subject.alone[-1:]


def test_from_the_prefix_cache(subject):
    with subject.engine() as engine:
        first, again = generate(engine, *REQUESTS), generate(engine, *REQUESTS)
    assert [reply.final.cached_tokens for reply in first] == [0] * len(REQUESTS)
    assert [reply.final.cached_tokens for reply in again] == [0, 0, 0, 32, 224, 496, 592]
    assert [reply.outputs for reply in again] == subject.alone


def test_from_blocks_that_decoding_wrote(subject):
    greedy, expected = REQUESTS[4], subject.alone[4]
    next_turn = request(greedy.prompt + [token for _, token, *_ in expected[:35]], 5, logprobs=5)
    with subject.engine() as engine:
        generate(engine, greedy)
        (reply,) = generate(engine, next_turn)
    assert reply.final.cached_tokens == len(greedy.prompt) + 2 * BLOCK_TOKENS
    assert reply.outputs == expected[35:]


@pytest.mark.parametrize("caching", [False, True])
def test_after_preemption(subject, caching):
    # Any two prompts fit, and no two whole replies. Each style is the younger of a pair in turn.
    for pair in ([4, 5], [5, 4]):
        with subject.engine(kv_cache_tokens=784, enable_prefix_caching=caching) as engine:
            outputs = outputs_together(engine, [REQUESTS[i] for i in pair])
            assert engine.status().preemptions > 0
        assert outputs == [subject.alone[i] for i in pair]


def test_scoring_a_reply_gives_the_logprobs_that_generating_it_gave(subject):
    scoring = [
        request(each.prompt + [token for _, token, *_ in reply], 0, score_prompt=True, logprobs=5)
        for each, reply in zip(REQUESTS, subject.alone, strict=True)
    ]
    with subject.engine() as engine:
        assert [scores[-40:] for scores in outputs_together(engine, scoring)] == subject.alone


def test_asking_for_logprobs_changes_no_token(subject):
    replace = msgspec.structs.replace
    plain = [replace(each, sampling=replace(each.sampling, logprobs=None)) for each in REQUESTS]
    with subject.engine() as engine:
        ids = [reply.ids for reply in generate(engine, *plain)]
    assert ids == [[token for _, token, *_ in reply] for reply in subject.alone]


def test_in_blocks_that_others_have_used(subject):
    with subject.engine(kv_cache_tokens=640, enable_prefix_caching=False) as engine:
        outputs_alone(engine, [request(random_ids(639, seed=1), 1)])
        assert engine.status().total_blocks * BLOCK_TOKENS == 640
        assert outputs_alone(engine, REQUESTS) == subject.alone


def test_in_blocks_where_a_rejected_copy_left_anything_at_all(subject):
    with subject.engine(kv_cache_tokens=2048) as engine:
        not_numbers = b"\xff" * engine.kv_pool.size
        os.pwrite(engine.kv_pool.fd, not_numbers, 0)
        assert outputs_together(engine, REQUESTS) == subject.alone


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.name)
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_request_that_is_not_finite_fails_alone(tmp_path, build, poison):
    bad = VOCAB_SIZE - 1
    # With ungrouped heads a tile of queries spans blocks, so it holds good tokens and bad ones.
    folder = write_tiny_model(tmp_path, dtype="f32", **RAGGED | {"num_key_value_heads": 6})
    with edited_tensors(folder) as tensors:
        tensors["model.embed_tokens.weight"][bad, 5] = poison
    prompts = [random_ids(length, below=bad) for length in (3, 290, 20)]
    healthy = [request(prompt, 20, logprobs=5, logit_bias={bad: -100}) for prompt in prompts]
    with hosted(folder, build) as engine:
        expected = outputs_alone(engine, healthy)

    # They share their first blocks with the healthy ones, and fill the rest of the pool.
    poisoned = [request(prompt + [bad] * 330 + [1], 20, logprobs=5) for prompt in prompts]
    with hosted(folder, build, kv_cache_tokens=1024) as engine:
        failed = [generate(engine, each)[0] for each in poisoned]
        replies = engine.generate_together(
            healthy[1], poisoned[0], healthy[2], poisoned[1], healthy[0]
        )
    for reply in [*failed, *replies[1::2]]:
        assert (reply.final.reason, reply.tokens) == (End.NOT_FINITE, [])
    assert [reply.outputs for reply in replies[::2]] == [*expected[1:], expected[0]]
    assert [reply.final.cached_tokens for reply in replies[::2]] == [288, 16, 0]


@pytest.mark.slow
def test_on_a_real_model(smol_model):
    requests = [
        request(random_ids(250), 12, logprobs=5),
        request(random_ids(30), 24, logprobs=5, seed=3, **PENALISED),
    ]
    with hosted(smol_model, enable_prefix_caching=False, kv_cache_tokens=1024) as engine:
        alone = outputs_alone(engine, requests)
    with hosted(smol_model, threads=3, max_num_batched_tokens=61, kv_cache_tokens=304) as engine:
        assert outputs_together(engine, requests) == alone
        assert engine.status().preemptions > 0
        (again,) = generate(engine, requests[0])
    assert again.final.cached_tokens > 0
    assert again.outputs == alone[0]
