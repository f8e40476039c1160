"""Picks engines for one request, at its start and after each setback."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING

from ...nic.address import Address
from ...ringbuf.encoding import given_tokens
from ...ringbuf.progress import Progress
from ...ringbuf.records import Request
from .member import Member
from .ways import Ways

if TYPE_CHECKING:
    from ..routing.route import Route


class RouteFinder:
    def __init__(self, ways: Ways, request: Request, names: bytes | None = None) -> None:
        """A caller that has the `names` of the prompt's blocks spares it the hashing."""
        self._ways = ways
        self._request = request
        self.names = names or b""  # of the blocks that the last route was found for
        self._names_cover = -1 if names is None else 0  # generated tokens

    def find(
        self,
        progress: Progress,
        spurned: Mapping[Member, str],
        *,
        with_prefill: bool,
        beside: Address | None = None,
    ) -> "Route":
        """Raises LinkDown or QueueFull. The caller settles the route."""
        ways, request, generated = self._ways, self._request, progress.generated
        usable = ways.roster.usable(request, spurned, with_prefill=with_prefill)
        if beside is not None and (index := ways.roster.index_at(beside)) in usable:
            usable = [index]
        if self._names_cover != len(generated):
            tenant = ways.namer.tenant(request.tenant)
            self.names = ways.namer.blocks(tenant, given_tokens(request, generated))
            self._names_cover = len(generated)
        scoring = request.score_prompt and progress.scored + 1 < len(request.prompt)
        tokens = len(request.prompt) + len(generated)
        lost = [member.index for member in (*spurned, *ways.cut_off) if member.index >= 0]
        with ways.cluster.without_sources(lost) if lost else nullcontext():
            return ways.cluster.route(self.names, tokens, usable, cacheable=not scoring)
