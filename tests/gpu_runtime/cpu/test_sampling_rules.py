"""What changes the choice of a token, against an exact reference, and what must not break it."""

import itertools
from collections import Counter

import numpy as np
import openai
import pytest
from scipy.special import log_softmax

from hostless.gpu_runtime.cpu.build import usable_builds
from hostless.ringbuf.records import MAX_LOGIT_BIASES, MAX_STOP_IDS, MAX_TOP_LOGPROBS, End
from hostless.testbed.tiny_models import write_tiny_model
from support.engines import hosted
from support.links import generate, request
from support.numerics import assert_any_settings_give_valid_tokens, edited_tensors
from support.processes import Serve

# The likeliest lie on both sides of zero, where the repetition penalty changes its form.
LOGITS = np.float32(np.random.default_rng(0).normal(-6, 2.5, 1301))
RANKED = np.argsort(-LOGITS).tolist()
PROMPT = [RANKED[1], RANKED[4], RANKED[1], RANKED[30], 9]


@pytest.fixture(scope="module", params=usable_builds(), ids=lambda build: build.name)
def build(request):
    return request.param


@pytest.fixture(scope="module")
def engine(model_with_logits, build):
    with hosted(model_with_logits(LOGITS), build) as engine:
        yield engine


def greedy_reference(request):
    sampling, reply = request.sampling, []
    while len(reply) < request.max_tokens and not set(reply) & set(request.stop_ids):
        logits = LOGITS.copy()
        for token, bias in request.logit_bias.items():
            logits[token] += bias
        if len(reply) < sampling.min_tokens:
            logits[list(request.stop_ids)] = -np.inf
        for token in {*request.prompt, *reply}:
            logits[token] *= sampling.repetition_penalty ** -np.sign(logits[token])
        for token, count in Counter(reply).items():
            logits[token] -= sampling.presence_penalty + sampling.frequency_penalty * count
        reply.append(int(logits.argmax()))
    return reply


RULES = {
    "repetition": {"repetition_penalty": 1.7, "logit_bias": dict.fromkeys(RANKED[:40], -3.0)},
    "repetition of positive logits": {"repetition_penalty": 4.0},
    "repetition as a reward": {"repetition_penalty": 0.2},
    "presence": {"presence_penalty": 1.9},
    "frequency": {"frequency_penalty": 0.37},
    "negative presence": {"presence_penalty": -1.5, "frequency_penalty": 0.6},
    "bias for": {"logit_bias": {len(LOGITS) - 1: 100.0}},
    "bias against": {"logit_bias": dict.fromkeys(RANKED[:MAX_LOGIT_BIASES], -100.0)},
    "stop id": {"stop_ids": [5, RANKED[3]], "frequency_penalty": 0.5},
    "min_tokens": {"stop_ids": RANKED[:MAX_STOP_IDS], "min_tokens": 7},
    "min_tokens against a bias": {"stop_ids": [0], "min_tokens": 1, "logit_bias": {0: 100.0}},
    "min_tokens to the end": {"stop_ids": RANKED[:1], "min_tokens": 80},
    "all together": {
        "repetition_penalty": 1.3,
        "presence_penalty": 0.4,
        "frequency_penalty": 0.9,
        "logit_bias": {9: 11.0, RANKED[0]: -4.0, RANKED[2]: 2.5},
        "stop_ids": [RANKED[5]],
        "min_tokens": 50,
    },
}


@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_rules_change_the_choice_and_not_the_logprobs(engine, rules):
    greedy = request(PROMPT, 80, logprobs=1, **rules)
    narrowed = request(PROMPT, 80, logprobs=1, temperature=1.5, top_k=1, **rules)
    expected = greedy_reference(greedy)
    assert expected != RANKED[:1] * 80, "the rules should matter"
    for reply in generate(engine, greedy, narrowed):
        assert reply.ids == expected
        assert reply.final.reason == (End.STOP if expected[-1] in greedy.stop_ids else End.LENGTH)
        logprobs = [token.logprob for token in reply.tokens]
        np.testing.assert_allclose(logprobs, log_softmax(LOGITS)[expected], atol=1e-5)
        assert {token.alternatives[0][0] for token in reply.tokens} == {RANKED[0]}


def test_each_request_in_a_batch_gets_its_own_number_of_alternatives(engine):
    counts = [None, *range(MAX_TOP_LOGPROBS + 1)]
    replies = engine.generate_together(
        *(request([1], 3, temperature=1, logprobs=n) for n in counts)
    )
    for count, reply in zip(counts, replies, strict=True):
        best = RANKED[: count or 0]
        assert len(reply.tokens) == 3
        for token in reply.tokens:
            assert [each for each, _ in token.alternatives] == best
            listed = [logprob for _, logprob in token.alternatives]
            np.testing.assert_allclose(listed, log_softmax(LOGITS)[best], atol=1e-5)
            assert (token.logprob == 0) == (count is None)


def test_among_equal_logits_the_lowest_id_comes_first(model_with_logits, build):
    logits = np.zeros(700)
    logits[[699, 300, 41]] = 1
    with hosted(model_with_logits(logits), build) as engine:
        (reply,) = generate(engine, request([1], 1, logprobs=5))
    assert reply.ids == [41]
    assert [token for token, _ in reply.tokens[0].alternatives] == [41, 300, 699, 0, 1]


@pytest.mark.parametrize(
    "narrow",
    [{"temperature": 1e-4}, {"temperature": 1e-38}, {"top_p": 1e-38}, {"top_p": 0}, {"min_p": 1}],
    ids=str,
)
def test_the_narrowest_settings_are_greedy(engine, narrow):
    (reply,) = generate(engine, request([1], 200, **{"temperature": 2.0} | narrow))
    assert reply.ids == RANKED[:1] * 200


@pytest.mark.parametrize("temperature", [1.0, 3e38, np.inf])
def test_no_temperature_draws_a_stop_id_too_early(engine, temperature):
    stop_ids = RANKED[:MAX_STOP_IDS]
    (reply,) = generate(
        engine, request([1], 1000, temperature=temperature, stop_ids=stop_ids, min_tokens=500)
    )
    assert (reply.final.reason, reply.ids[-1] in stop_ids) == (End.STOP, True)
    assert len(reply.ids) > 500


@pytest.mark.parametrize("bias", [np.nan, -np.inf])
def test_a_bias_that_is_no_number_bans_its_token(engine, bias):
    banned = dict.fromkeys(RANKED[:MAX_LOGIT_BIASES], bias)
    (reply,) = generate(engine, request([1], 1, logit_bias=banned))
    assert reply.ids == [RANKED[MAX_LOGIT_BIASES]]


def test_any_settings_give_valid_tokens(engine):
    assert_any_settings_give_valid_tokens(engine, requests=1500)


@pytest.mark.parametrize("scale", [0, 1e-40, 1e4, 1e28])
def test_any_settings_give_valid_tokens_from_extreme_logits(model_with_logits, build, scale):
    with hosted(model_with_logits(np.float64(LOGITS) * scale), build) as engine:
        assert_any_settings_give_valid_tokens(engine, requests=300)


@pytest.mark.parametrize("damage", [np.nan, np.inf, -np.inf])
def test_a_damaged_weight_anywhere_fails_the_request(tmp_path, build, damage):
    parts = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "down_proj", "lm_head"]
    for part in parts:
        folder = write_tiny_model(tmp_path / part, dtype="f16")
        with edited_tensors(folder) as tensors:
            next(values for name, values in tensors.items() if part in name)[-1, 3] = damage
        with hosted(folder, build) as engine:
            (reply,) = generate(engine, request(range(40), 2))
        assert (part, reply.final.reason, reply.ids) == (part, End.NOT_FINITE, [])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:deprecated")
def test_either_of_two_end_ids_stops_a_reply(tmp_path):
    end_ids = [2, 77]
    with (
        Serve(
            write_tiny_model(tmp_path, eos_token_id=end_ids), "--served-model-name", "m"
        ) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0) as client,
    ):
        for token, ignore_eos in itertools.product([*end_ids, 78], [False, True]):
            reply = client.completions.create(
                model="m",
                prompt="Hello",
                max_tokens=9,
                logit_bias={str(token): 100},
                extra_body={"ignore_eos": ignore_eos, "min_tokens": 3},
            )
            expected = ("stop", 4) if token in end_ids and not ignore_eos else ("length", 9)
            assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == expected
