"""What a request may ask of engines whose limits differ."""

from collections.abc import Sequence

from msgspec.structs import asdict

from ...nic.engine_info import Limits


class FleetLimits(Limits, frozen=True, kw_only=True):
    """Those of the roomiest engine."""

    contexts: tuple[int, ...]  # of the engines that answer, rising

    @classmethod
    def of(cls, every: Sequence[Limits], answering: Sequence[Limits]) -> "FleetLimits":
        roomiest = max(every, key=context_tokens)
        return cls(**asdict(roomiest), contexts=tuple(sorted(map(context_tokens, answering))))


def context_tokens(limits: Limits) -> int:
    return min(limits.max_model_len, limits.kv_cache_tokens)


def context_to_fill(limits: Limits, prompt_tokens: int) -> int:
    """For a reply of no stated length. Always taking the largest would tie them to one engine."""
    if isinstance(limits, FleetLimits):
        for context in limits.contexts:
            if context >= 2 * prompt_tokens:
                return context
        if limits.contexts and limits.contexts[-1] > prompt_tokens:
            return limits.contexts[-1]
    return context_tokens(limits)
