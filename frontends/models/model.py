"""One model of a frontend: its engines, its text, and its counts."""

import hashlib
from collections.abc import Mapping, Sequence

from ...nic.address import Address
from ..fleet.fleet import Fleet
from ..jobs import JobBuilder
from ..metrics.ledger import Ledger
from ..metrics.observer import Observer
from ..metrics.publisher import Publisher
from ..metrics.series import series_key
from ..service import Commons, Service


class Model:
    def __init__(
        self,
        fleet: Fleet,
        jobs: JobBuilder,
        commons: Commons,
        ledgers: tuple[Ledger, Ledger],
        places: Mapping[Address, int],
    ) -> None:
        """`ledgers` are the kept one and the live one. `places` are among the --engine flags."""
        self.fleet = fleet
        self.jobs = jobs
        self.fingerprint = fleet.model.fingerprint
        self.identity = self.fingerprint.identity()
        # Short, and the same in every worker.
        self.id = hashlib.blake2s(repr(self.identity).encode(), digest_size=4).hexdigest()
        self._places = places
        kept, live = ledgers
        observer = Observer(kept, self.series_key)
        self.service = Service(fleet, jobs, commons, observer)
        self.publisher = Publisher(fleet, self.id, observer, live)
        self.publisher.publish()

    @property
    def names(self) -> Sequence[str]:
        return self.jobs.model_names

    def series_key(self, engine: Address) -> str:
        return series_key(self.id, engine_label(engine, self._places))


def engine_label(engine: Address, places: Mapping[Address, int]) -> str:
    """Workers hear of etcd's engines in different orders, so those go by their addresses."""
    return str(places.get(engine, engine))
