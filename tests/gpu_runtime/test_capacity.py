import re

import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.capacity import GIB, WORKING_BYTES, decide_capacity
from hostless.gpu_runtime.options import EngineOptions

BLOCK_BYTES = 2**20


def decide(spare=100 * GIB, positions=8192, **options):
    return decide_capacity(
        EngineOptions(model="", **options),
        max_positions=positions,
        weight_bytes=GIB,
        block_bytes=BLOCK_BYTES,
        memory=GIB + WORKING_BYTES + spare,
    )


@pytest.mark.parametrize(
    ("given", "blocks"),
    [
        ({}, 4096),
        ({"positions": 2**17}, 8192),
        ({"spare": 2 * GIB}, 1024),
        ({"spare": 2 * BLOCK_BYTES}, 1),
        ({"max_num_seqs": 2, "max_model_len": 17}, 4),
        ({"kv_cache_tokens": 33}, 3),
    ],
    ids=["4 GiB", "one context", "half the memory", "least", "all that can be used", "as told"],
)
def test_the_size_of_the_kv_cache(given, blocks):
    assert decide(**given).blocks == blocks


@pytest.mark.parametrize(
    ("given", "seats_and_tokens"),
    [
        ({}, (256, 512)),
        ({"max_num_seqs": 1000}, (1000, 2000)),
        ({"max_num_batched_tokens": 8}, (8, 8)),
    ],
)
def test_the_batch_limit_that_was_not_given_makes_way(given, seats_and_tokens):
    capacity = decide(**given)
    assert (capacity.seats, capacity.token_budget) == seats_and_tokens


def test_the_size_that_a_refusal_suggests_is_the_largest_that_fits():
    with pytest.raises(HostlessError) as refusal:
        decide(spare=GIB + 5, kv_cache_tokens=10**6)
    suggested = int(re.search(r"lower it to (\d+)", str(refusal.value))[1])
    assert decide(spare=GIB + 5, kv_cache_tokens=suggested).kv_tokens == suggested
    with pytest.raises(HostlessError):
        decide(spare=GIB + 5, kv_cache_tokens=suggested + 1)


def test_a_model_that_does_not_fit_is_refused_with_both_sizes():
    with pytest.raises(HostlessError, match=r"needs 1\.3 GiB of memory and only 256 MiB"):
        decide(spare=-GIB)


def test_a_cache_smaller_than_the_context_gets_a_warning(caplog):
    decide(kv_cache_tokens=8192)
    assert not caplog.text
    decide(kv_cache_tokens=160)
    assert "holds 160 tokens" in caplog.text


@pytest.mark.parametrize(
    ("given", "blocks", "reserved"),
    [
        ({}, 4096, 1024),
        ({"positions": 2**15}, 4096, 2048),
        ({"positions": 2**17}, 8192 + 1024, 1024),
        ({"kv_cache_tokens": 512}, 32 + 4, 4),
        ({"kv_cache_tokens": 1}, 1 + 1, 1),
        ({"kv_cache_tokens": 512, "spare": 34 * BLOCK_BYTES}, 34, 2),
        ({"kv_cache_tokens": 512, "spare": 32 * BLOCK_BYTES}, 32, 0),
        ({"kv_cache_tokens": 512, "enable_prefix_caching": False}, 32, 0),
    ],
    ids=["a quarter", "a context", "grown", "tiny", "least", "little room", "no room", "no cache"],
)
def test_blocks_for_pulls_cost_no_request_its_place(given, blocks, reserved):
    alone, among_peers = decide(**given), decide(role="both", **given)
    assert (among_peers.blocks, among_peers.most_reserved_blocks) == (blocks, reserved)
    assert alone.most_reserved_blocks == 0
    assert among_peers.sure_tokens >= min(alone.kv_tokens, alone.max_length)


def test_a_decode_engine_with_no_room_for_pulls_is_told_a_length_that_leaves_some():
    given = {"role": "decode", "kv_cache_tokens": 512, "spare": 32 * BLOCK_BYTES}
    with pytest.raises(HostlessError, match=r"--max-model-len to 448, or use --role both\.$"):
        decide(**given)
    assert decide(**given, max_model_len=448).most_reserved_blocks == 4
