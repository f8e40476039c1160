"""The request metrics. Names, buckets and finish reasons are those of vLLM 0.35."""

from bisect import bisect_left
from typing import NamedTuple

from .ledger import Ledger

# fmt: off
FIRST_TOKEN_BOUNDS = (
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
    1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
)
GAP_BOUNDS = (
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80,
)
REQUEST_BOUNDS = (
    0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680,
)
# fmt: on
CHOICE_BOUNDS = (1, 2, 5, 10, 20)
# A scrape shows those that are within the model's length.
TOKEN_BOUNDS = tuple(digit * 10**power for power in range(8) for digit in (1, 2, 5))

FINISH_REASONS = ("stop", "length", "abort", "error")


class Definition(NamedTuple):
    meaning: str
    bounds: tuple[float, ...]


COUNTERS = {
    "prompt_tokens": "Tokens of prompts that were run, cached or not.",
    "prompt_tokens_cached": "Tokens of prompts that did not have to be computed.",
    "prefix_cache_queries": "Tokens looked up in the prefix cache.",
    "prefix_cache_hits": "Tokens found in the prefix cache, or pulled from another node's.",
    "generation_tokens": "Tokens generated.",
}
HISTOGRAMS = {
    "time_to_first_token_seconds": Definition("From arrival to a token.", FIRST_TOKEN_BOUNDS),
    "inter_token_latency_seconds": Definition("From one token to the next.", GAP_BOUNDS),
    "request_time_per_output_token_seconds": Definition("A request's mean gap.", GAP_BOUNDS),
    "e2e_request_latency_seconds": Definition("From arrival to the end.", REQUEST_BOUNDS),
    "request_decode_time_seconds": Definition("From first token to last.", REQUEST_BOUNDS),
    "request_prompt_tokens": Definition("A request's prompt tokens.", TOKEN_BOUNDS),
    "request_prefill_kv_computed_tokens": Definition("Its uncached prompt tokens.", TOKEN_BOUNDS),
    "request_generation_tokens": Definition("A request's generated tokens.", TOKEN_BOUNDS),
    "request_max_num_generation_tokens": Definition("A prompt's longest choice.", TOKEN_BOUNDS),
    "request_params_max_tokens": Definition("A request's max_tokens.", TOKEN_BOUNDS),
    "request_params_n": Definition("A prompt's number of choices.", CHOICE_BOUNDS),
}


def series_key(model_id: str, engine_label: str) -> str:
    """What stands for `engine` in a ledger's keys."""
    return f"{model_id} {engine_label}"


def parts_of(key: str) -> tuple[str, str]:
    model_id, _, engine_label = key.partition(" ")
    return model_id, engine_label


class Histogram:
    """Its row has a count for each bound, one for what is beyond them, and the sum."""

    __slots__ = ("_bounds", "_row")

    def __init__(self, ledger: Ledger, name: str, engine: str) -> None:
        self._bounds = tuple(map(float, HISTOGRAMS[name].bounds))
        self._row = ledger.row((name, engine), len(self._bounds) + 2)

    def observe(self, value: float) -> None:
        row = self._row
        row[bisect_left(self._bounds, value)] += 1
        row[-1] += value


class EngineSeries:
    """One engine's. All exist from the start, so that a rate sees the first request too."""

    def __init__(self, ledger: Ledger, engine: str) -> None:
        self.counters = {name: ledger.row((name, engine)) for name in COUNTERS}
        self.histograms = {name: Histogram(ledger, name, engine) for name in HISTOGRAMS}
        self.ends = {why: ledger.row(("request_success", engine, why)) for why in FINISH_REASONS}
