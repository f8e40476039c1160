"""The sizes of step that get a graph of their own."""

from typing import Any

from ....kernels.step import Bucket

DECODE_TOKENS = (16, 64)
MIXED_TOKENS = (64, 256, 1024)


def buckets(config: Any) -> list[Bucket]:
    """For an `HlSchedulerConfig`. A step runs in the first that holds it; the last holds any."""
    return [
        Bucket(tokens, min(tokens, config.seats), min(tokens, config.logit_budget), decode_only)
        for decode_only, sizes, most in (
            (True, DECODE_TOKENS, min(config.token_budget, config.logit_budget)),  # with drafts
            (False, MIXED_TOKENS, config.token_budget),
        )
        for tokens in (*(size for size in sizes if size < most), most)
    ]
