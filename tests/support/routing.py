"""A router, and the pages that its nodes would publish."""

import hashlib

from hostless.frontends.routing.router import Router
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from hostless.nic.kv_offer import KvOffer
from hostless.ringbuf.status import BlockChange, Load, Status

FINGERPRINT = Fingerprint(**dict.fromkeys(IDENTITY_FIELDS, "x"))
BLOCK_BYTES = 1 << 20  # so a block is assumed to copy in about 1 ms
BLOCKS = 10_000
PARITY = 1_000_000  # so positions hardly count


def chain(*parts):
    """The names of a prompt made of (label, blocks) parts."""
    names, name = [], b""
    for label, blocks in parts:
        for _ in range(blocks):
            names.append(name := hashlib.md5(name + repr(label).encode()).digest())
    return names


class Fleet:
    """Node i has the id 100 + i. All are connected, idle, and compute a token in 1 ms."""

    def __init__(self, *roles, policy="cache-aware"):
        self.router, self.now, self.roles = Router(policy), 1000.0, roles
        self.nodes = self.router.nodes
        self.engines = [index for index, role in enumerate(roles) if role != "pool"]
        for role in roles:
            self.start(self.nodes.join(is_pool=role == "pool"), role)
        for index in self.engines:
            self.connect(index, *(other for other in range(len(roles)) if other != index))

    def start(self, index, role="both", **fields):
        usual = {"node": 100 + index, "serves": True, "blocks": BLOCKS, "entries": BLOCKS}
        offer = KvOffer(
            role=role,
            fingerprint=FINGERPRINT,
            block_bytes=BLOCK_BYTES,
            pulls=True,
            attention_parity=PARITY,
            **usual | fields,
        )
        self.nodes.reset(index, offer)
        self.show(index, free_blocks=offer.blocks)

    def connect(self, index, *sources):
        self.nodes.set_sources(index, [100 + source for source in sources])

    def show(self, index, token_ms=1.0, **fields):
        status = dict.fromkeys(Status.__struct_fields__, 0) | {"free_blocks": BLOCKS}
        status |= {name: fields.pop(name) for name in list(fields) if name in status}
        load = Load(picoseconds_per_work=round(token_ms * 1e9 / PARITY), **fields)
        self.nodes.observe(index, Status(**status), load, self.now)

    def store(self, index, names, stored=True):
        self.nodes.apply(index, [BlockChange(stored, name) for name in names])

    def route(self, names, usable=None, *, settle=True, **options):
        """The prompt has one token beyond its names."""
        usable = self.engines if usable is None else usable
        route = self.router.route(b"".join(names), 16 * len(names) + 1, usable, **options)
        if settle:
            self.router.settle(route)
        return route
