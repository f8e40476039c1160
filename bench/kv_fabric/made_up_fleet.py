"""A real roster and router, over links and nodes that are made up."""

import random
from collections.abc import Callable, Sequence
from typing import cast

from ...frontends.fleet.roster import Roster
from ...frontends.fleet.ways import Tally, Ways
from ...frontends.routing.cluster import Cluster
from ...frontends.routing.router import Router
from ...nic.address import Address
from ...nic.engine_info import EngineInfo, Limits, TextAssets
from ...nic.fingerprint import Fingerprint
from ...nic.kv_offer import KvOffer, Role
from ...nic.link import EngineLink
from ...ringbuf.encoding import BlockNamer
from ...ringbuf.records import BLOCK_TOKENS
from ...ringbuf.status import Load, Status

ENGINE_BLOCKS = 4096

_FINGERPRINT = Fingerprint(weights="", quantisation="", config="", tokenizer="", kv_layout="")
_LIMITS = Limits(vocab_size=1, max_model_len=32_768, kv_cache_tokens=ENGINE_BLOCKS * BLOCK_TOKENS)
_TEXT = TextAssets(
    tokenizer_json=b"", chat_template=None, special_tokens={}, end_ids=(), sampling_defaults={}
)


class _Link:
    """As much of an `EngineLink` as a roster reads."""

    full = quiet = False
    takes_masks = True

    def __init__(self, offer: KvOffer, on_change: Callable[[], None]) -> None:
        self.on_change = on_change
        self.engine = EngineInfo(
            model_name="", fingerprint=_FINGERPRINT, limits=_LIMITS, text=_TEXT, kv=offer
        )

    async def open(self, timeout: float | None) -> None:
        """The engine is there."""

    def expect(self, fingerprint: Fingerprint) -> None:
        """All have the same model."""

    def problem(self) -> None:
        return None


class MadeUpFleet:
    def __init__(self) -> None:
        self.router = Router("cache-aware")
        self._offers: list[KvOffer] = []
        self._links: list[_Link] = []

    async def open(self, roles: Sequence[Role], rng: random.Random) -> Ways:
        """Each node has the index of its role. Bring the names of blocks: it has no namer."""
        roster = Roster(self._new_link)
        for role in roles:
            index = self._add_node(role, rng)
            if role != "pool":
                roster.seat(roster.add(Address("made-up", index)), index)
        for index in roster.seated:
            self.router.nodes.set_sources(index, set(range(1, len(roles) + 1)) - {index + 1})
        await roster.gather(timeout=10)
        # To a router's `route`, a cluster's adds only the waking of one watcher.
        return Ways(roster, cast(Cluster, self.router), cast(BlockNamer, None), Tally())

    def change_a_link(self) -> None:
        self._links[0].quiet ^= True
        self._links[0].on_change()

    def _new_link(self, address: Address, on_change: Callable[[], None]) -> EngineLink:
        self._links.append(_Link(self._offers[address.port], on_change))
        return cast(EngineLink, self._links[-1])

    def _add_node(self, role: Role, rng: random.Random) -> int:
        nodes = self.router.nodes
        index = nodes.join(is_pool=role == "pool")
        offer = KvOffer(
            node=index + 1,
            role=role,
            fingerprint=_FINGERPRINT,
            block_bytes=2 << 20,
            blocks=ENGINE_BLOCKS,
            entries=ENGINE_BLOCKS,
            serves=True,
            pulls=True,
            attention_parity=26_000,
        )
        self._offers.append(offer)
        nodes.reset(index, offer)
        counts = {"running": rng.randint(1, 32), "free_blocks": rng.randint(600, ENGINE_BLOCKS)}
        status = Status(**dict.fromkeys(Status.__struct_fields__, 0) | counts)
        load = Load(picoseconds_per_work=rng.randint(1900, 2100), step_ns=10_000_000)
        nodes.observe(index, status, load, 0.0)
        return index
