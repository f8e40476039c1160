"""A reader's queue pairs: one on each RDMA port that proves to reach the node."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from .._native import ffi, lib
from ..errors import HostlessError
from . import verbs
from .dial import Dialler, local_address_towards
from .fabric import FabricUnusable, GpuRange, SlotsTaken
from .memlock import check_room_to_pin
from .port_choice import PortChoice, named_ports
from .rdma_ports import find_ports
from .threads import finish_in_thread
from .verbs_library import QueuePair

log = logging.getLogger(__name__)

# An `HlEndpoint *`, and for a destination in GPU memory a loopback one that flushes its READs.
Port = tuple[Any, Any | None]

PROOF_MS = 10_000  # longer than a queue pair's retries
# Several packets, so that a switch with a smaller MTU shows. It outlives every endpoint.
_PROOF = ffi.new("uint8_t[]", min(lib.HL_MAX_PROBE_BYTES, ffi.sizeof("HlStatusRegion")))


def close_ports(ports: Iterable[Port]) -> None:
    for port in ports:
        for endpoint in filter(None, port):
            lib.hl_endpoint_close(endpoint)


@dataclass
class _Joined:
    port: Port
    epoch: int
    description: str


class PortJoiner:
    def __init__(self, dialler: Dialler[Any], into: GpuRange | None, pinned_bytes: int) -> None:
        self._dialler, self._into = dialler, into
        self._bytes_per_port = verbs.QUEUE_BYTES + (0 if into else pinned_bytes)
        self._local_address = local_address_towards(dialler.address)
        self._taken: list[bytes] = []

    async def join(self, offer: verbs.VerbsOffer, *, every_port: bool) -> tuple[list[Port], str]:
        """The ports that work, and their description. If none does, the best one's failure."""
        choices = await asyncio.to_thread(self._choices, offer, every_port)
        joined: list[_Joined] = []
        failures: list[HostlessError] = []
        try:
            for choice in choices:
                try:
                    async with self._dialler.in_time("verbs"):
                        joined.append(await self._join_one(offer, choice, len(joined)))
                except (FabricUnusable, SlotsTaken) as error:
                    failures.append(error)
            await self._prove_all(joined, failures)
            if not joined:
                raise failures[0]
            for epoch in set(self._dialler.granted) - {each.epoch for each in joined}:
                await self._dialler.withdraw(epoch)
        except BaseException:
            close_ports(each.port for each in joined)
            raise
        for failure in failures:
            log.info("One RDMA port fewer towards %s: %s", self._dialler.address, failure)
        return [each.port for each in joined], " and ".join(each.description for each in joined)

    def _choices(self, offer: verbs.VerbsOffer, every_port: bool) -> list[PortChoice]:
        options, ports = self._dialler.options, find_ports()
        best = verbs.port_towards(offer, options, self._local_address, ports)
        if not every_port:
            return [best]
        choices, kind = [best], verbs.PortKind.of(best)
        for port in named_ports(ports, options.rdma_device) if options.rdma_device else ports:
            only_it = replace(options, rdma_device=f"{port.device}:{port.number}")
            with suppress(FabricUnusable):
                choice = verbs.find_port(only_it, self._local_address, kind, ports=ports)
                if port != best.port and (best.last_resort or not choice.last_resort):
                    choices.append(choice)
        return choices[: verbs.MOST_PORTS]

    async def _join_one(self, offer: verbs.VerbsOffer, choice: PortChoice, before: int) -> _Joined:
        try:  # the mover has yet to register its pool with the ports before this one
            check_room_to_pin((before + 1) * self._bytes_per_port)
        except HostlessError as error:
            raise FabricUnusable(str(error)) from error
        with ExitStack() as on_failure:
            flusher = await finish_in_thread(lambda: self._flusher(choice, on_failure))
            attachment = await verbs.connect(
                offer,
                self._dialler.options,
                self._local_address,
                self._ask,
                chosen=choice,
                reader=True,
                into=self._into,
            )
            on_failure.pop_all()
        return _Joined((attachment.endpoint, flusher), attachment.epoch, attachment.description)

    def _flusher(self, choice: PortChoice, on_failure: ExitStack) -> Any | None:
        if self._into is None:
            return None
        with closing(QueuePair(choice)) as pair:
            flusher = pair.loop_back(self._into)
        on_failure.callback(lib.hl_endpoint_close, flusher)
        return flusher

    async def _ask(self, join: verbs.VerbsJoin) -> verbs.VerbsGrant:
        grant = await self._dialler.join(msgspec.structs.replace(join, taken=tuple(self._taken)))
        if grant.card:
            self._taken.append(grant.card.gid)
        return grant

    async def _prove_all(self, joined: list[_Joined], failures: list[HostlessError]) -> None:
        """Leaves those in `joined` that pass. Their READs are all out at once."""

        def prove() -> list[bool]:
            posted = [_post_proof(each.port) for each in joined]
            return [
                all(lib.hl_endpoint_complete(*batch, PROOF_MS) > 0 for batch in batches)
                for batches in posted
            ]

        for each, passed in zip(list(joined), await finish_in_thread(prove), strict=True):
            if not passed:
                joined.remove(each)
                close_ports([each.port])
                failures.append(
                    FabricUnusable(
                        f"A test READ from {self._dialler.address} by {each.description} failed; "
                        "run `hostless doctor` on both machines."
                    )
                )


def _post_proof(port: Port) -> list[tuple[Any, int]]:
    endpoint, flusher = port
    batches = [(endpoint, _post_read(endpoint, lib.HL_REGION_STATUS, len(_PROOF)))]
    return [*batches, (flusher, _post_read(flusher, 0, 8))] if flusher else batches


def _post_read(endpoint: Any, region: int, size: int) -> int:
    local = lib.hl_endpoint_register(endpoint, _PROOF, len(_PROOF))
    return int(lib.hl_endpoint_post(endpoint, [(lib.HL_READ, local, 0, region, 0, size)], 1))
