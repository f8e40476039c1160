"""With speculation a request gives the tokens and logprobs that it gives without, bit for bit."""

from contextlib import contextmanager

import msgspec
import pytest

from hostless.ringbuf.records import BLOCK_TOKENS, End
from hostless.testbed.tiny_models import write_tiny_model
from support.engines import hosted
from support.links import generate, request
from support.masks import guide
from support.numerics import RAGGED, random_ids

CONTEXT = 400
OFTEN, SELDOM, CUE, STOP = 11, 12, 13, 14
# A tiny model does not copy, so a bias makes its replies repeat, but not always.
REPETITIVE = {"logit_bias": {OFTEN: 60, SELDOM: 58}, "logprobs": 3}
STYLES = {
    "greedy": {"logit_bias": {OFTEN: 60, SELDOM: 60}},
    "sampled": {"temperature": 1.5, "top_k": 50, "top_p": 0.98},
    # These turn the choice from one token to the other as the counts grow.
    "penalised": {"frequency_penalty": 0.2, "presence_penalty": 0.5, "repetition_penalty": 1.01},
    "sampled and penalised": {"temperature": 0.7, "frequency_penalty": 0.1},
}


def repetitive(prompt_tokens, new_tokens, **style):
    return request(random_ids(prompt_tokens), new_tokens, seed=prompt_tokens, **REPETITIVE | style)


def answers(replies):
    return [(reply.outputs, reply.final.reason) for reply in replies]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("model"), "qwen3", **RAGGED)


@pytest.fixture(scope="module")
def off(folder):
    with hosted(folder, role="both", max_model_len=CONTEXT, speculate="off") as engine:
        yield engine
        assert engine.load().draft_tokens == 0


@pytest.fixture(scope="module")
def on(folder):
    with hosted(folder, role="both", max_model_len=CONTEXT) as engine:
        yield engine


@contextmanager
def accepting_and_rejecting(engine):
    before = engine.load()
    yield
    after = engine.load()
    accepted = after.accepted_tokens - before.accepted_tokens
    assert 0 < accepted < after.draft_tokens - before.draft_tokens


def compare(on, off, *requests):
    with accepting_and_rejecting(on):
        replies = on.generate_together(*requests)
    assert answers(replies) == answers(generate(off, *requests))
    return replies


@pytest.mark.parametrize("style", STYLES)
def test_in_each_style_alone_and_in_a_batch(on, off, style):
    # The first crosses a segment of attention.
    requests = [repetitive(length, 90, **STYLES[style]) for length in (200, 1, 31)]
    compare(on, off, requests[0])
    compare(on, off, *requests)


def test_with_a_length_limit_at_each_place_in_a_block_and_at_the_end_of_the_context(on, off):
    lengths = [*((7, 40 + extra) for extra in range(BLOCK_TOKENS)), (CONTEXT - 50, 50)]
    requests = [repetitive(*each, **STYLES["sampled"]) for each in lengths]
    with accepting_and_rejecting(on):
        replies = [generate(on, each)[0] for each in requests]
    assert answers(replies) == answers(generate(off, *requests))
    assert [len(reply.ids) for reply in replies] == [new_tokens for _, new_tokens in lengths]


@pytest.mark.parametrize("least", [3, 8])
def test_with_a_stop_id_or_the_end_of_min_tokens_inside_a_draft(on, off, least):
    """The draft foresees the stop after eight tokens, and more tokens after that."""
    lead = random_ids(17)
    prompt = [*lead, CUE, *[OFTEN] * 8, STOP, *[OFTEN] * 4, *lead, CUE]
    rules = {"logit_bias": {OFTEN: 60, STOP: 99}, "stop_ids": [STOP], "min_tokens": least}
    (reply,) = compare(on, off, request(prompt, 30, logprobs=3, **rules))
    assert (reply.ids, reply.final.reason) == ([OFTEN] * least + [STOP], End.STOP)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "shape", "quantization"),
    [("mistral", {"sliding_window": 20}, "none"), ("granitemoe", {}, "int8")],
)
def test_with_a_sliding_window_or_int8_experts(tmp_path, architecture, shape, quantization):
    folder = write_tiny_model(tmp_path, architecture, **RAGGED | shape)
    options = {"role": "both", "max_model_len": CONTEXT, "quantization": quantization}
    with hosted(folder, **options) as on, hosted(folder, speculate="off", **options) as off:
        compare(on, off, *(repetitive(length, 90, **STYLES["sampled"]) for length in (5, 60)))


def test_after_a_scored_prompt(on, off):
    compare(on, off, repetitive(40, 60, score_prompt=True, **STYLES["penalised"]))


def test_a_constrained_request_gets_no_draft_and_its_neighbour_does(on, off):
    def rule(position):
        return [SELDOM if position % 20 == 0 else OFTEN, CUE]

    free = repetitive(20, 80, **STYLES["penalised"])
    masked = msgspec.structs.replace(free, masked=True)
    before = on.load().draft_tokens
    (alone,) = guide(on, rule, masked)
    assert on.load().draft_tokens == before
    with accepting_and_rejecting(on):
        replies = guide(on, rule, masked, free)
    assert answers(replies) == answers([alone, *generate(off, free)])
    assert answers([alone]) == answers(guide(off, rule, masked))


def test_the_next_turn_hits_blocks_in_which_drafts_were_rejected(on, off):
    first = repetitive(9, 100, **STYLES["sampled"])
    (reply,) = compare(on, off, first)
    next_turn = request(first.prompt + reply.ids, 3, logprobs=3)
    (again,) = generate(on, next_turn)
    assert again.final.cached_tokens == 6 * BLOCK_TOKENS
    assert answers([again]) == answers(generate(off, next_turn))


@pytest.mark.parametrize("caching", [False, True])
def test_under_preemption_in_small_steps(folder, off, caching):
    requests = [repetitive(20 + n, 100, **style) for n, style in enumerate(STYLES.values())]
    sizes = {"max_model_len": 128, "kv_cache_tokens": 192, "max_num_batched_tokens": 12}
    with hosted(folder, role="both", enable_prefix_caching=caching, **sizes) as cramped:
        compare(cramped, off, *requests)
        assert cramped.status().preemptions > 0
