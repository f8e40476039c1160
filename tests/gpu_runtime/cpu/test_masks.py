"""Masks on the CPU device: what they allow, and what a late one costs."""

import asyncio
import math

import numpy as np
import pytest
import torch

from hostless.bench.gpu_check.batch import MaskSlot, Run
from hostless.bench.gpu_check.probes.sampling_reference import check_row
from hostless.bench.gpu_check.probes.sampling_rows import CUTS, PENALTIES
from hostless.gpu_runtime.cpu.build import usable_builds
from hostless.ringbuf.mask import mask_bytes
from hostless.ringbuf.records import End
from support.engines import hosted
from support.links import Reply, all_free, connected, generate, request, until
from support.masks import Guided, guide, scattered

LOGITS = np.float32(np.random.default_rng(0).normal(-6, 2.5, 1301))
VOCAB = len(LOGITS)
RANKED = np.argsort(-LOGITS).tolist()
SAMPLED = {"temperature": 1.0, "logprobs": 3, "presence_penalty": 0.5}


@pytest.fixture(scope="module", params=usable_builds(), ids=lambda build: build.name)
def constant(model_with_logits, request):
    with hosted(model_with_logits(LOGITS), request.param) as engine:
        yield engine


@pytest.fixture(scope="module")
def cramped(tiny_model):
    with hosted(tiny_model, max_num_seqs=4, max_num_batched_tokens=16, kv_cache_tokens=160) as it:
        yield it


@pytest.mark.parametrize("count", [3, VOCAB // 2])
def test_every_draw_and_logprob_is_the_reference_s(constant, count):
    rules = PENALTIES | {"stop_ids": RANKED[:2], "min_tokens": 4, "logit_bias": {RANKED[9]: 2}}
    requests = [
        request(RANKED[2:7], 4, **SAMPLED | cut | rules, seed=n, masked=True)
        for n, cut in enumerate([{}, {"temperature": 0.0}, *CUTS])
    ]
    rule = scattered(VOCAB, count)
    for asked, reply in zip(requests, guide(constant, rule, *requests), strict=True):
        assert len(reply.ids) == 4
        for before, token in enumerate(reply.tokens):
            run = Run(
                tokens=asked.prompt + reply.ids[:before],
                prompt_tokens=len(asked.prompt),
                sampling=asked.sampling,
                stop_ids=asked.stop_ids,
                biases=asked.logit_bias,
                mask=MaskSlot(rule(token.position)),
            )
            pairs = np.array([(token.id, token.logprob), *token.alternatives], "i4,f4")
            answer = torch.from_numpy(pairs.view(np.int32).reshape(-1, 2))
            check_row(run, token.position, torch.from_numpy(LOGITS), VOCAB, answer)


@pytest.mark.parametrize("token", [0, 63, 64, VOCAB - 1])
def test_no_setting_brings_a_banned_token_back(constant, token):
    biases = dict.fromkeys(RANKED[:3], math.inf) | {token: -math.inf}
    odd = (math.nan, math.inf, -1.0, 0.0, 1e30)
    requests = [
        request([token], 3, **SAMPLED | {name: value}, logit_bias=biases, masked=True)
        for name in ("temperature", "top_p", "min_p", *PENALTIES)
        for value in odd
    ]
    assert {tuple(r.ids) for r in guide(constant, lambda _: [token], *requests)} == {(token,) * 3}


@pytest.mark.parametrize("sampling", [{}, SAMPLED, SAMPLED | {"top_k": 5, "top_p": 0.5}])
def test_min_tokens_holds_until_the_mask_allows_only_stop_ids(constant, sampling):
    stop, other = RANKED[0], RANKED[-1]
    asked = request([1], 9, min_tokens=9, stop_ids=[stop], masked=True, **sampling)
    (reply,) = guide(constant, lambda position: [stop, other][: 1 + (position < 3)], asked)
    assert (reply.ids, reply.final.reason) == ([other, other, stop], End.STOP)


def test_an_empty_mask_fails_its_request_alone(constant):
    padding = range(VOCAB, 8 * mask_bytes(VOCAB))
    long, short = (request([1] * length, 3, masked=True, **SAMPLED) for length in (4, 1))
    failed, whole = guide(constant, lambda position: padding if position == 5 else [7], long, short)
    assert (failed.ids, failed.final.reason) == ([7], End.EMPTY_MASK)
    assert "allows no token" in failed.final.detail
    assert (whole.ids, whole.final.reason) == ([7] * 3, End.LENGTH)


def test_a_late_mask_delays_its_request_alone_and_changes_no_bit(cramped):
    rule = scattered(cramped.info.limits.vocab_size)
    scored = request(range(1, 33), 4, score_prompt=True, masked=True, **SAMPLED)
    plain = request([9, 8], 12, **SAMPLED)
    (timely,), (alone,) = guide(cramped, rule, scored), generate(cramped, plain)

    async def run():
        async with connected(cramped.address) as link:
            late = Guided(link, scored, lambda _: None)
            for position in range(32, 36):
                await until(lambda position=position: len(late.tokens) == position - 1)
                late.write(position - 1, [0])  # one for another position is none
                assert (await Reply(link, plain)).outputs == alone.outputs
                assert cramped.status().steps == cramped.status().steps
                assert len(late.tokens) == position - 1
                late.write(position, rule(position))
            return await late

    assert asyncio.run(run()).outputs == timely.outputs
    assert timely.obeys(rule)


def test_masks_hold_through_chunks_preemption_and_cancels(cramped):
    rule = scattered(cramped.info.limits.vocab_size)
    requests = [
        request(range(n, n + 30), 40, seed=n, masked=True, **SAMPLED) for n in range(50, 55)
    ]
    alone = [guide(cramped, rule, each)[0] for each in requests]
    before = cramped.status().preemptions

    async def run():
        async with connected(cramped.address) as link:
            replies = [Guided(link, each, lambda _: None) for each in requests]
            await until(lambda: link.status().running >= 3)
            for reply in replies:
                reply.rule = rule
                reply.write(30, rule(30))
            await replies[0].started.wait()
            replies.pop(0).ticket.cancel()
            outputs = [(await reply).outputs for reply in replies]
            await until(lambda: all_free(link))
            return outputs

    assert asyncio.run(run()) == [reply.outputs for reply in alone[1:]]
    assert all(len(reply.ids) == 40 and reply.obeys(rule) for reply in alone)
    assert cramped.status().preemptions > before
