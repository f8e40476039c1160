"""Puts each engine in the fleet of its model, and opens and retires models to suit."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ...nic.address import Address
from ...nic.engine_info import EngineInfo
from ..fleet.fleet import Fleet
from ..jobs import JobBuilder
from .catalog import Catalog
from .model import Model
from .nodes import Nodes
from .opening import Opening
from .pools import share_pools
from .scouts import EngineScout, Identity

log = logging.getLogger(__name__)

MOST_MODELS = 32
# That a model's engines must all have been down, before other weights may take its name. It is
# long enough for a link to heal, so that a blip does not hand the name to a stray.
SUCCESSION_SECONDS = 5.0

NewFleet = Callable[[Sequence[Address], Callable[[Address, EngineInfo | None], None]], Fleet]


class Usher:
    """Engines of one fingerprint are one model, and a name belongs to one model at a time.

    A stray, with a model's name and another fingerprint, joins that fleet and is refused there.
    """

    def __init__(self, catalog: Catalog, nodes: Nodes, new_fleet: NewFleet) -> None:
        self.openings: dict[str, Opening] = {}  # by the name that each will take
        self._catalog = catalog
        self._nodes = nodes
        self._new_fleet = new_fleet
        self._down_since: dict[Model, float] = {}
        self._was_full = False

    def arrange(self) -> None:
        """Call it after any news, and now and then without."""
        catalog, now = self._catalog, time.monotonic()
        self._nodes.drop_departed()
        down = (model for model in catalog.models if model.fleet.problem())
        self._down_since = {model: self._down_since.get(model, now) for model in down}
        for model in list(catalog.models):
            self._name_or_retire(model)
        by_identity = {model.identity: model for model in catalog.models}
        for engine in self._nodes.engines.values():
            if engine.identity:
                own = by_identity.get(engine.identity)
                engine.move_to(own or catalog.by_name.get(self._name_of(engine)))
        self._open_what_is_missing(set(by_identity))
        if catalog.models and (self._nodes.settled or not self.openings):
            share_pools(self._nodes.pools.values(), catalog.models)
        unplaced = (engine for engine in self._nodes.engines.values() if engine.home is None)
        catalog.unplaced = {engine.address: self._why_unplaced(engine) for engine in unplaced}

    def _name_of(self, engine: EngineScout) -> str:
        return next(iter(self._catalog.settings.served_model_name), engine.name)

    def _engines_of(self, identity: Identity) -> list[EngineScout]:
        return [engine for engine in self._nodes.engines.values() if engine.identity == identity]

    def _name_or_retire(self, model: Model) -> None:
        """The last model stays, as does one whose name a stray is about to take."""
        catalog = self._catalog
        if not (own := self._engines_of(model.identity)):
            if len(catalog.models) > 1 and not self._strays_of(model):
                log.info("No longer serving %r: its last engine has left", model.names[0])
                catalog.retire(model)
        elif not catalog.settings.served_model_name:
            free = (e.name for e in own if catalog.by_name.get(e.name, model) is model)
            if (names := [*dict.fromkeys(free)]) and names != model.names:
                catalog.rename(model, names)

    def _strays_of(self, model: Model) -> bool:
        return any(e.answers and e.name in model.names for e in self._nodes.engines.values())

    def _is_vacant(self, name: str) -> bool:
        if (model := self._catalog.by_name.get(name)) is None:
            return True
        if not model.fleet.problem():
            return False
        now = time.monotonic()
        down_seconds = now - self._down_since.get(model, now)
        return down_seconds >= SUCCESSION_SECONDS or not self._engines_of(model.identity)

    def _open_what_is_missing(self, served: set[Identity]) -> None:
        engines = self._nodes.engines.values()
        waiting = [e for e in engines if e.listed and e.answers and e.identity not in served]
        claims = [(self._name_of(e), e.identity) for e in waiting if e.identity]
        for name, opening in list(self.openings.items()):
            if (name, opening.identity) not in claims or not self._is_vacant(name):
                self._nodes.dismiss(self.openings.pop(name).task)
        # The commonest, and of equals the first named, so that one stray does not decide.
        votes = Counter(identity for _, identity in claims)
        left_out = False
        for name, identity in sorted(dict.fromkeys(claims), key=lambda claim: -votes[claim[1]]):
            begun = any(opening.identity == identity for opening in self.openings.values())
            if begun or name in self.openings or not self._is_vacant(name):
                continue
            if name in self._catalog.by_name or self._has_room():
                self.openings[name] = Opening(
                    identity,
                    partial(self._fleet_for, identity),
                    self._catalog.load,
                    partial(self._take, name, identity),
                    self._nodes.news.set,
                )
            else:
                left_out = True
        if left_out and not self._was_full:
            log.warning("A frontend serves at most %d models: more wait for room.", MOST_MODELS)
        self._was_full = left_out

    def _has_room(self) -> bool:
        new_names = self.openings.keys() - self._catalog.by_name.keys()
        return len(self._catalog.models) + len(new_names) < MOST_MODELS

    def _fleet_for(self, identity: Identity) -> Fleet:
        engines = [e.address for e in self._engines_of(identity) if e.listed and e.answers]
        return self._new_fleet(engines, self._nodes.on_engine_news)

    def _take(self, name: str, identity: Identity, fleet: Fleet, jobs: JobBuilder) -> bool:
        catalog = self._catalog
        before = catalog.by_name.get(name)
        if fleet.model.fingerprint.identity() != identity or not self._is_vacant(name):
            return False
        if before and fleet.problem():
            return False
        del self.openings[name]
        if before:
            changes = ", ".join(fleet.model.fingerprint.differences(before.fingerprint))
            log.warning("%r has no engine left: serving one that differs in %s", name, changes)
            catalog.retire(before)
            self._doubt(self._engines_of(before.identity))
        elif self._nodes.settled:
            log.info("Serving %r too", name)
        if not catalog.settings.served_model_name:
            jobs.model_names = [name]
        model = catalog.add(fleet, jobs)
        for address in list(fleet.engines):
            engine = self._nodes.engines.get(address)
            if engine is None or engine.identity != identity:  # it changed while this opened
                model.fleet.forget(address)
        self.arrange()
        self._nodes.news.set()
        return True

    @staticmethod
    def _doubt(engines: Iterable[EngineScout]) -> None:
        for engine in engines:
            engine.answers = False

    def _why_unplaced(self, engine: EngineScout) -> str:
        if not engine.answers:
            return str(engine.failure or "It has not answered yet.")
        opening = self.openings.get(self._name_of(engine))
        return str((opening and opening.failure) or "Its model is not served yet.")
