"""Which engines a fleet has, which model they serve, and which of them can take a request."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from ...errors import HostlessError
from ...nic.address import Address
from ...nic.engine_info import EngineInfo, Limits
from ...nic.link import EngineLink, nobody_answered, queue_full
from ...nic.ticket import NO_MASKS, LinkDown, MasksUnsupported, QueueFull
from ...nic.usage import Usage, totals
from ...ringbuf.records import Request
from .member import Member
from .summary import Summary

log = logging.getLogger(__name__)

GRACE_SECONDS = 3.0  # that the others get at start-up, once one engine has joined
NO_ENGINES = "Every engine has left; start one."


class Roster:
    model: EngineInfo  # once gathered: the name, text and fingerprint that all its engines serve

    def __init__(self, new_link: Callable[[Address, Callable[[], None]], EngineLink]) -> None:
        """`new_link` takes an address and the link's `on_change`."""
        self.members: list[Member] = []
        self.seated: dict[int, Member] = {}  # by its index in the router
        self._leaving: set[Member] = set()
        self._past_usage: dict[str, Usage] = {}
        self._new_link = new_link
        self._gathered = False
        self._news = asyncio.Event()
        self._summary: Summary | None = None

    def add(self, address: Address) -> Member:
        """It joins whenever it answers."""
        link = self._new_link(address, self._on_change)
        if self._gathered:
            link.expect(self.model.fingerprint)
        self.members.append(Member(address, link, self._on_news))
        self._on_change()
        return self.members[-1]

    def seat(self, member: Member, index: int) -> None:
        member.index, self.seated[index] = index, member
        self._on_change()

    def remove(self, member: Member) -> Coroutine[Any, Any, None]:
        """It is gone at once. The caller runs the rest, which closes its link."""
        self.members.remove(member)
        del self.seated[member.index]
        member.index = -1
        self._leaving.add(member)
        self._on_change()
        return self._see_off(member)

    async def gather(self, timeout: float) -> None:
        """Waits for an engine and then briefly for the rest. Raises if none will have us."""
        members = self.members

        def all_heard() -> bool:
            return all(member.joined or member.failure for member in members)

        await self._until(lambda: all_heard() or any(m.joined for m in members), timeout)
        if not any(member.joined for member in members):
            silent = [member.address for member in members if not member.failure]
            errors = [member.failure for member in members if member.failure]
            errors += [nobody_answered(silent, timeout)] if silent else []
            raise HostlessError(" ".join(dict.fromkeys(map(str, errors))))
        await self._until(all_heard, GRACE_SECONDS)

        # The commonest model, and of equals the first named, so that one stray does not decide.
        engines = [member.link.engine for member in members if member.joined]
        votes = Counter(engine.fingerprint.identity() for engine in engines)
        self.model = max(engines, key=lambda engine: votes[engine.fingerprint.identity()])
        self._gathered = True
        for member in members:
            member.link.expect(self.model.fingerprint)

    def limits(self) -> Limits:
        return self._summarise().limits

    def problem(self) -> str | None:
        """Why no engine can serve, or None if one can."""
        causes = {}
        for member in self.members:
            if not (cause := member.problem()):
                return None
            causes[member] = cause
        return self.explain(causes)

    def usable(
        self, request: Request, spurned: Mapping[Member, str], *, with_prefill: bool
    ) -> list[int]:
        """The indexes of the members that may take it. Raises LinkDown or QueueFull for none.

        `spurned` are those that have failed it, with why.
        """
        summary = Summary(self.members, self.model, spurned) if spurned else self._summarise()
        takers = summary.takers(len(request.prompt) + request.max_tokens, masked=request.masked)
        if not takers.indexes:
            raise queue_full() if takers.any_fit else self._refusal(request, spurned)
        if takers.only_prefill or not with_prefill:
            return list(takers.indexes)
        return takers.indexes + summary.prefillers(len(request.prompt))

    def has_refuge(self, request: Request, spurned: Mapping[Member, str]) -> bool:
        """Whether an engine that shows signs of life may take it."""
        try:
            return not self.seated[self.usable(request, spurned, with_prefill=False)[0]].link.quiet
        except (LinkDown, QueueFull):
            return False

    def is_quiet(self, node: int) -> bool:
        return node in self._summarise().quiet_nodes

    def index_at(self, address: Address) -> int:
        """-1 if no engine is seated there."""
        return self._summarise().index_at.get(address, -1)

    def usage(self) -> dict[str, Usage]:
        members = [*self.members, *self._leaving]
        return totals([self._past_usage, *(member.link.usage() for member in members)])

    def explain(self, causes: Mapping[Member, str], verdict: str = "No engine can serve.") -> str:
        if len(self.members) <= 1 and len(causes) <= 1:
            return " ".join(causes.values()) or NO_ENGINES
        return " ".join([verdict, *(f"{m.address}: {cause}" for m, cause in causes.items())])

    async def close(self) -> None:
        await asyncio.gather(*(member.close() for member in self.members))

    async def _see_off(self, member: Member) -> None:
        await member.close()
        self._leaving.remove(member)
        self._past_usage = totals([self._past_usage, member.link.usage()])

    def _summarise(self) -> Summary:
        if self._summary is None:
            self._summary = Summary(self.members, self.model)
        return self._summary

    def _refusal(self, request: Request, spurned: Mapping[Member, str]) -> Exception:
        """For a request that no member is fit for."""
        causes = {}
        for member in self.members:
            cause = member.problem() or spurned.get(member)
            if not cause and request.masked and not member.link.takes_masks:
                cause = NO_MASKS
            if cause := cause or member.misfit(len(request.prompt) + request.max_tokens):
                causes[member] = cause
        refusal = MasksUnsupported if set(causes.values()) == {NO_MASKS} else LinkDown
        return refusal(self.explain(causes))

    def _on_change(self) -> None:
        self._summary = None

    def _on_news(self, member: Member) -> None:
        self._on_change()
        self._news.set()
        if member.failure and len(self.members) > 1:  # a lone engine's failure is raised
            log.warning("Not using %s for now: %s", member.address, member.failure.one_line())

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._news.clear()
                    await self._news.wait()
