"""Pulls between two `PeerEngine`s that have met, and what each must leave in the counters."""

from hostless.ringbuf.records import BLOCK_TOKENS, End
from support.links import request, until


def sampled(prompt, max_tokens=6):
    return request(prompt, max_tokens, temperature=1.0, seed=7, logprobs=5)


def cacheable(prompt):
    """Its blocks that need no computing: the last token always does."""
    return (len(prompt) - 1) // BLOCK_TOKENS


def assert_same(reply, expected):
    assert (reply.final.reason, expected.final.reason) == (End.LENGTH, End.LENGTH)
    assert reply.outputs == expected.outputs


def assert_pulled(growth, engine, wanted, blocks):
    """`wanted` is the one request that it ran, and all but the `blocks` were computed."""
    assert growth["pulled_blocks"] == blocks
    assert growth["bytes"] == blocks * engine.offer.block_bytes
    assert growth["cache_hit_tokens"] == blocks * BLOCK_TOKENS
    tokens = len(wanted.prompt) + wanted.max_tokens - 1
    rejected = growth["draft_tokens"] - growth["accepted_tokens"]
    assert growth["computed_tokens"] - rejected == tokens - blocks * BLOCK_TOKENS


async def pull_from_a_peer(source, destination, wanted):
    whole = await source.submit(wanted)
    async with destination.counting() as growth:
        pulled = await destination.submit(wanted, source)
    assert_same(pulled, whole)
    blocks = cacheable(wanted.prompt)
    assert (whole.final.cached_tokens, pulled.final.cached_tokens) == (0, blocks * BLOCK_TOKENS)
    assert_pulled(growth, destination, wanted, blocks)
    return growth


async def follow_a_prefill(source, destination, wanted):
    """The source gets the prompt in two halves, so the first is seen to move before the second is
    computed. Returns the destination's reply.
    """
    blocks = cacheable(wanted.prompt)
    first_half = wanted.prompt[: blocks // 2 * BLOCK_TOKENS]
    before = destination.counters()["pulled_blocks"]
    async with destination.counting() as growth, source.counting() as prefilled:
        reply = destination.submit(wanted, source, follows=True)
        await source.submit(request(first_half, 0))
        await until(lambda: destination.counters()["pulled_blocks"] == before + blocks // 2)
        assert not reply.tokens
        await source.submit(request(wanted.prompt, 0))
        await reply
    assert (prefilled["computed_tokens"], prefilled["generated_tokens"]) == (len(wanted.prompt), 0)
    assert_pulled(growth, destination, wanted, blocks)
    return reply


async def recompute_behind_a_frozen_mover(source, destination, wanted):
    """The destination's host is stopped. The blocks that it reserves stay so."""
    whole = await source.submit(wanted)
    before = destination.counters()
    reply = await destination.submit(wanted, source)
    assert_same(reply, whole)
    assert reply.final.cached_tokens == 0
    after = destination.counters()
    assert after["abandoned_pulls"] == before["abandoned_pulls"] + 1
    assert after["pulled_blocks"] == before["pulled_blocks"]
    assert after["reserved_blocks"] > 0
