"""What requests need to know of a fleet's members, worked out once for many of them."""

from bisect import bisect_left
from collections.abc import Container, Sequence
from functools import cached_property
from typing import NamedTuple

from ...nic.address import Address
from ...nic.engine_info import EngineInfo, Limits
from .limits import FleetLimits, context_tokens
from .member import Member


class Takers(NamedTuple):
    any_fit: bool  # though perhaps all that do are full
    indexes: list[int]
    only_prefill: bool  # they answer for want of any other engine


class Summary:
    """It holds until a member joins, leaves or changes its state. Then make another."""

    def __init__(
        self, members: Sequence[Member], model: EngineInfo, spurned: Container[Member] = ()
    ) -> None:
        self._members, self._model = members, model
        self._up = [m for m in members if not (m.problem() or m in spurned)]
        self._contexts = [context_tokens(member.link.engine.limits) for member in self._up]
        # The same engines have room for all lengths between two steps, which bounds what is kept.
        self._steps = sorted(set(self._contexts))
        self._takers: dict[tuple[int, bool], Takers] = {}
        self._prefillers: dict[int, list[int]] = {}

    @cached_property
    def limits(self) -> Limits:
        """An engine that is down counts, since a request that only it fits is not a bad one."""
        identity = self._model.fingerprint.identity()
        joined = [member for member in self._members if member.joined]
        ours = [m for m in joined if m.link.engine.fingerprint.identity() == identity]
        if not ours:
            return self._model.limits
        if len(self._members) == 1:
            return ours[0].link.engine.limits
        answering = [m for m in ours if not m.problem() and not m.only_prefills]
        return FleetLimits.of(
            [member.link.engine.limits for member in ours],
            [member.link.engine.limits for member in answering],
        )

    @cached_property
    def quiet_nodes(self) -> set[int | None]:
        return {member.node for member in self._members if member.joined and member.link.quiet}

    @cached_property
    def index_at(self) -> dict[Address, int]:
        return {member.address: member.index for member in self._members}

    def takers(self, tokens: int, *, masked: bool) -> Takers:
        """Those that may answer. Quiet ones, and then prefill engines, are the last resort."""
        key = bisect_left(self._steps, tokens), masked
        if key not in self._takers:
            fit = [m for m in self._with_room(tokens) if m.link.takes_masks or not masked]
            free = [member for member in fit if not member.link.full]
            lively = [member for member in free if not member.link.quiet] or free
            answering = [member for member in lively if not member.only_prefills]
            indexes = [member.index for member in answering or lively]
            self._takers[key] = Takers(bool(fit), indexes, only_prefill=not answering)
        return self._takers[key]

    def prefillers(self, prompt_tokens: int) -> list[int]:
        """A prefill engine that will not answer needs room for the prompt alone."""
        key = bisect_left(self._steps, prompt_tokens)
        if key not in self._prefillers:
            self._prefillers[key] = [
                member.index
                for member in self._with_room(prompt_tokens)
                if member.only_prefills and not (member.link.full or member.link.quiet)
            ]
        return self._prefillers[key]

    def _with_room(self, tokens: int) -> list[Member]:
        return [m for m, context in zip(self._up, self._contexts, strict=True) if tokens <= context]
