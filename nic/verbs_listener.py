"""The host's end of the `verbs` fabric: it answers a join with a connected queue pair."""

import logging
import secrets
from contextlib import closing
from typing import Any

from .fabric import Access, FabricUnusable, Lender
from .fabric_options import FabricOptions
from .port_choice import PortChoice
from .verbs import PortKind, VerbsGrant, VerbsJoin, VerbsOffer, describe, find_port
from .verbs_library import QueuePair, RemoteRegion

log = logging.getLogger(__name__)


class VerbsListener:
    def __init__(
        self, options: FabricOptions, local_address: str, favourite: PortChoice | None
    ) -> None:
        self._options = options
        self._local_address = local_address
        self._favourite = PortKind.of(favourite) if favourite else None
        self._lenders: dict[bytes, Lender] = {}

    def open_to(self, lender: Lender) -> VerbsOffer:
        """The offer's ticket gets what this lender lends, and nothing else."""
        offer = VerbsOffer(ticket=secrets.token_bytes(16), port=self._favourite)
        self._lenders[offer.ticket] = lender
        return offer

    def admit(self, join: VerbsJoin) -> VerbsGrant:
        """On any thread that the ticket's lender allows."""
        lender = self._lenders.get(join.ticket)
        if lender is None:
            raise FabricUnusable("It has restarted since its welcome.")
        choice = find_port(self._options, self._local_address, join.port, join.taken)
        regions: list[RemoteRegion] = []

        def expose(access: Access) -> Any:
            if access.gpu_range:
                pair.reach(access.gpu_range)
            target, regions[:] = pair.expose(join.card, access.regions, join.beacon)
            return target

        with closing(QueuePair(choice, self._options.rdma_traffic_class)) as pair:
            access = lender.lend(expose, polled=True)
        if access is None:
            return VerbsGrant(epoch=None)
        where = (
            f", {'blocks' if join.beacon else 'rings'} in GPU memory" if access.gpu_range else ""
        )
        log.info("%s: %s%s", access.name, describe(choice, pair.card, join.card), where)
        return VerbsGrant(
            epoch=access.epoch,
            card=pair.card,
            regions=tuple(regions),
            reorders_writes=bool(access.gpu_range and access.gpu_range.reorders_writes),
        )
