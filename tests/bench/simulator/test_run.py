import random

import pytest
from msgspec.structs import replace

from hostless.bench.simulator.profile import LinkCosts, profile_path, read_profile
from hostless.bench.simulator.run import QUEUE_FULL, TOO_LONG
from support.simulated import (
    BLOCK,
    PROFILE,
    STEP,
    TOKEN,
    cluster,
    profile_with,
    request,
    served,
    wait,
)


def test_a_request_takes_the_sum_of_its_steps_costs():
    profile = profile_with(row=0.003, free_tokens=4, decode_position=1e-5, prompt_position=1e-6)
    [outcome], figures = served(cluster("both", profile=profile), request(0, 1, 10, output=3))
    assert wait(outcome) == pytest.approx(STEP + 0.003 + 6 * TOKEN + 55e-6)
    gaps = [STEP + 0.003 + positions * 1e-5 for positions in (11, 12)]
    assert outcome.ended_at - outcome.first_token_at == pytest.approx(sum(gaps))
    assert figures.inter_token_gap_ms.max == pytest.approx(1000 * gaps[1])
    assert figures.output_tokens_per_s == pytest.approx(3 / outcome.ended_at)


@pytest.mark.parametrize(("seats", "rounds"), [(8, 1), (2, 4)])
def test_requests_share_steps_as_far_as_the_engine_has_seats(seats, rounds):
    layout = cluster("both", profile=profile_with(token=0), max_num_seqs=seats)
    _, figures = served(layout, *(request(0, n, 8, output=100) for n in range(8)))
    assert figures.duration_s == pytest.approx(rounds * 100 * STEP, rel=0.05)


def test_a_long_prompt_is_cut_into_chunks_that_keep_a_stream_going():
    layout = cluster("both", profile=profile_with(token=0.001))
    _, figures = served(layout, request(0, 1, 64, output=200), request(0.5, 2, 3000))
    assert 100 < figures.inter_token_gap_ms.max < 160


@pytest.mark.parametrize(("policy", "overtakes"), [("priority", True), ("fcfs", False)])
def test_a_short_prompt_overtakes_a_long_one_if_the_policy_says_so(policy, overtakes):
    layout = cluster("both", profile=profile_with(token=0.001), scheduling_policy=policy)
    (long, short), _ = served(layout, request(0, 1, 3000), request(0.5, 2, 20))
    assert (short.first_token_at < long.first_token_at) == overtakes


def test_a_prefix_is_found_where_it_was_computed():
    outcomes, figures = served(cluster("both", "both"), request(0, 1, 640), request(9, 1, 700))
    assert wait(outcomes[1]) == pytest.approx(STEP + 60 * TOKEN)
    assert figures.reused_tokens.local == figures.reused_tokens.unlimited_cache == 640


def test_without_prefix_caching_nothing_is_reused():
    layout = cluster("both", "both", enable_prefix_caching=False)
    _, figures = served(layout, request(0, 1, 640), request(9, 1, 640))
    assert (figures.reused_tokens.total, figures.reused_tokens.unlimited_cache) == (0, 624)


def test_a_peer_s_prefix_crosses_the_link_at_its_rate():
    layout = cluster("both", "both", routing="round-robin")
    outcomes, figures = served(layout, request(0, 1, 3200), request(9, 1, 3201))
    assert wait(outcomes[1]) == pytest.approx(200 * BLOCK + STEP + TOKEN)
    assert figures.reused_tokens.peer == figures.reused_tokens.total == 3200


def test_pulls_from_one_source_share_its_link():
    layout = cluster("both", "both", "both", routing="round-robin")
    outcomes, _ = served(layout, request(0, 1, 3200), request(9, 1, 3201), request(9, 1, 3201))
    assert max(map(wait, outcomes[1:])) == pytest.approx(400 * BLOCK + STEP + TOKEN)


def test_a_pull_that_stands_still_is_given_up_and_computed():
    slow = replace(PROFILE, link=LinkCosts(latency=30, bytes_per_second=1e9))
    layout = cluster("both", "both", profile=slow, routing="round-robin", pull_timeout=1)
    outcomes, figures = served(layout, request(0, 1, 3200), request(9, 1, 3201))
    assert 1 < wait(outcomes[1]) < 2
    assert figures.reused_tokens.total == 0


@pytest.mark.parametrize(("pools", "reused"), [((), 0), ((100,), 0), ((1000,), 1008)])
def test_a_pool_that_is_large_enough_keeps_what_the_engine_evicts(pools, reused):
    layout = cluster("both", pool_blocks=pools, kv_cache_tokens=2048, max_model_len=1100)
    requests = [request(9 * n, n, 1024) for n in range(6)]
    _, figures = served(layout, *requests, request(99, 0, 1024))
    assert figures.reused_tokens.pool == figures.reused_tokens.total == reused


def test_a_prefill_engine_spares_the_streams_and_its_blocks_are_no_cache_hit():
    requests = request(0, 1, 64, output=300), request(0.5, 2, 3000, output=2)
    _, together = served(cluster("both"), *requests)
    outcomes, apart = served(cluster("prefill", "decode"), *requests, request(9, 2, 3600))
    assert apart.inter_token_gap_ms.max < 1000 * (STEP + 20 * TOKEN)
    assert together.inter_token_gap_ms.max > 1000 * (STEP + 400 * TOKEN)
    # Blocks are copied while later ones are computed.
    assert 3000 * TOKEN < wait(outcomes[1]) < 3000 * TOKEN + 11 * STEP
    assert [outcome.reused_tokens for outcome in outcomes] == [0, 0, 2992]


def test_requests_that_do_not_fit_or_find_the_queue_full_are_refused():
    burst = [request(0, n, 100) for n in range(5)]
    later = request(5, 7, 4000, output=97), request(6, 8, 4000, output=96)
    _, figures = served(cluster("both", queue=3), *burst, *later)
    assert (figures.completed, figures.refusals) == (4, {QUEUE_FULL: 2, TOO_LONG: 1})


def test_a_prompt_may_be_longer_than_the_command_ring_and_outrun_the_block_log():
    profile = replace(profile_with(token=1e-7), max_positions=400_000)
    layout = cluster("both", profile=profile, pool_blocks=[60_000], kv_cache_tokens=320_000)
    requests = [request(20 * n, n % 2, 300_000) for n in range(3)]
    outcomes, _ = served(layout, *requests)
    assert outcomes[2].reused_tokens == 300_000 - 16
    assert outcomes[2].pool_tokens > 250_000


@pytest.mark.parametrize("seed", range(6))
def test_a_crowded_cluster_serves_everything_and_repeats_itself(seed):
    draw = random.Random(seed)
    roles = draw.choice([("both",) * 3, ("prefill", "decode", "decode"), ("prefill", "both")])
    layout = cluster(*roles, pool_blocks=[600], kv_cache_tokens=3000, max_model_len=1500)
    requests = [
        request(n // 8 / 4, draw.randrange(12), draw.randint(1, 1000), draw.randint(1, 500))
        for n in range(200)
    ]
    outcomes, figures = served(layout, *requests)
    assert (outcomes, figures) == served(layout, *requests)
    assert (figures.completed, figures.preemptions > 0) == (200, True)
    reuse = figures.reused_tokens
    assert min(reuse.local, reuse.peer, reuse.pool) >= 0
    assert 0 < reuse.total <= figures.input_tokens


def test_the_shipped_profile_gives_the_rates_that_were_measured_on_the_h100():
    layout = cluster("both", profile=read_profile(profile_path("h100-llama-3-8b")))
    for streams, rate in ((1, 171.7), (64, 9013)):
        _, figures = served(layout, *(request(0, n, 128, 340) for n in range(streams)))
        assert 1000 * streams / figures.inter_token_gap_ms.p50 == pytest.approx(rate, rel=0.02)
    outcomes, _ = served(layout, request(0, 1, 4096), request(9, 2, 4096))
    assert 4096 / wait(outcomes[1]) == pytest.approx(37_463, rel=0.02)
