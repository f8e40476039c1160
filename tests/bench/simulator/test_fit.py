import pytest
from msgspec.structs import astuple

from hostless.bench.simulator.fit import Sample, fit


def samples(seconds_of):
    kinds = [(1, n, n, n * context, 0) for n in (1, 4, 16, 64, 256) for context in (50, 3000)]
    kinds += [(n // 1024 + 1, 1, n, 0, n * n / 2) for n in (32, 200, 1000, 8000)]
    return [Sample(seconds_of(*kind), *kind) for kind in kinds]


def test_costs_are_recovered_from_their_timings():
    def seconds(steps, rows, tokens, decode_positions, prompt_positions):
        matmuls = 5e-3 * steps + 1e-5 * rows + 2e-5 * max(tokens - 128 * steps, 0)
        return matmuls + 5e-8 * decode_positions + 2e-9 * prompt_positions

    costs, error = fit(samples(seconds))
    assert astuple(costs) == pytest.approx((5e-3, 1e-5, 2e-5, 128, 5e-8, 2e-9))
    assert error < 1e-6


def test_noise_makes_no_cost_negative():
    costs, error = fit(samples(lambda steps, rows, *_: steps * (0.01 - rows * 1e-5)))
    assert min(astuple(costs)) == 0
    assert 0.01 < error < 0.2
