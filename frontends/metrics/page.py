"""What a scrape says: the workers' figures added up, and each node's own, once."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...nic.address import Address
from ...ringbuf.records import BLOCK_TOKENS
from ...ringbuf.ring_use import RingUse
from ...ringbuf.status import Status
from ..fleet.figures import NodeFigures
from .families import Families, Labels
from .ledger import Totals
from .series import COUNTERS, HISTOGRAMS, TOKEN_BOUNDS

# The name of a counter, its meaning and its labels.
_FRONTEND_COUNTERS = {
    "http_requests": ("HTTP responses begun.", ("handler", "method", "status")),
    "fabric_operations": ("One-sided operations posted.", ("fabric", "operation")),
    "fabric_bytes": ("Bytes that one-sided operations moved.", ("fabric", "operation")),
    "fabric_connections": ("Connections made to engines.", ("fabric",)),
    "failovers": ("Times that a request went on with another engine.", ()),
    "disaggregated_requests": ("Requests that went by a prefill engine.", ()),
}
# A field of RingUse, a node's status page or its load page; its metric's name; and its meaning.
_RING_GAUGES = [
    ("requests", "ring_request_credits_in_use", "Requests that the device has."),
    ("request_credits", "ring_request_credits", "Requests that the device may have at once."),
    ("pages", "ring_page_credits_in_use", "Pages of prompts that wait on the device."),
    ("page_credits", "ring_page_credits", "Pages of prompts that may wait on the device."),
    ("backlog", "ring_backlog", "Requests that wait in the frontend for credit."),
]
_STATUS_COUNTERS = [
    ("computed_tokens", "node_computed_tokens", "Tokens run through the model."),
    ("steps", "node_steps", "Steps of the device."),
]
_STATUS_GAUGES = [
    ("total_blocks", "node_total_blocks", "KV blocks."),
    ("free_blocks", "node_free_blocks", "KV blocks that no request holds."),
    ("cached_blocks", "node_cached_blocks", "KV blocks that have a name."),
]
_LOAD_COUNTERS = [
    ("pulls", "kv_pulls", "Pulls posted."),
    ("pulled_blocks", "kv_pulled_blocks", "Blocks pulled from other nodes and committed."),
    ("missed_pulls", "kv_missed_pulls", "Pulls that ended short of their last block."),
    ("abandoned_pulls", "kv_abandoned_pulls", "Pulls given up after --pull-timeout."),
    ("rejected_blocks", "kv_rejected_blocks", "Blocks that failed validation."),
    ("bytes", "kv_pulled_bytes", "Bytes of blocks that the mover read."),
]
_LOAD_GAUGES = [("reserved_blocks", "kv_reserved_blocks", "Blocks that await a pull.")]


@dataclass(frozen=True, kw_only=True)
class Page:
    model_name: str
    max_model_len: int
    engines: Sequence[Address]
    nodes: Sequence[NodeFigures]
    kept: Totals
    live: Totals

    def write(self, out: Families) -> None:
        statuses = {node.address: node.status for node in self.nodes}
        for engine, address in enumerate(self.engines):
            self._write_engine(out, str(engine), address, statuses.get(address))
        self._write_kept(out)
        self._write_live(out)
        for node in self.nodes:
            _write_node(out, node)

    def _labels(self, engine: str) -> Labels:
        return {"model_name": self.model_name, "engine": engine}

    def _write_engine(
        self, out: Families, engine: str, address: Address, status: Status | None
    ) -> None:
        labels = self._labels(engine)
        out.gauge("engine_info", "Which node an engine is.", {**labels, "node": str(address)}, 1)
        rings = RingUse(*map(int, self.live.get(("rings", engine), [0] * len(RingUse._fields))))
        for field, name, meaning in _RING_GAUGES:
            out.gauge(name, meaning, labels, getattr(rings, field))
        if status is None:
            return  # zeros would draw a load balancer to an engine that is gone
        waiting = status.waiting + rings.backlog
        held = 1 - status.free_blocks / status.total_blocks if status.total_blocks else 0
        out.gauge("num_requests_running", "Requests that hold blocks.", labels, status.running)
        out.gauge("num_requests_waiting", "Requests that wait to run.", labels, waiting)
        out.gauge("kv_cache_usage_perc", "Blocks that requests hold, from 0 to 1.", labels, held)
        out.counter(
            "num_preemptions", "Times that a request lost its blocks.", labels, status.preemptions
        )
        shape = {"block_size": str(BLOCK_TOKENS), "num_gpu_blocks": str(status.total_blocks)}
        out.gauge("cache_config_info", "The KV cache's shape.", {"engine": engine, **shape}, 1)

    def _write_kept(self, out: Families) -> None:
        token_bounds = [bound for bound in TOKEN_BOUNDS if bound <= self.max_model_len]
        for (name, *values), row in self.kept.items():
            if name in COUNTERS:
                out.counter(name, COUNTERS[name], self._labels(*values), row[0])
            elif name in HISTOGRAMS:
                meaning, bounds = HISTOGRAMS[name]
                shown = token_bounds if bounds is TOKEN_BOUNDS else bounds
                out.histogram(name, meaning, self._labels(*values), shown, row)
            elif name == "request_success":
                engine, reason = values
                labels = {**self._labels(engine), "finished_reason": reason}
                out.counter(name, "Requests that have ended.", labels, row[0])
            else:
                meaning, names = _FRONTEND_COUNTERS[name]
                out.counter(name, meaning, dict(zip(names, values, strict=True)), row[0])

    def _write_live(self, out: Families) -> None:
        (workers,) = self.live.get(("frontend_workers",), [0])
        out.gauge("frontend_workers", "Workers that serve.", {}, workers)
        for _, fabric in (key for key in self.kept if key[0] == "fabric_connections"):
            (users,) = self.live.get(("fabric_connected", fabric), [0])
            out.gauge(
                "fabric_connected",
                "1 for a fabric in use, else 0.",
                {"fabric": fabric},
                min(users, 1),
            )


def _write_node(out: Families, node: NodeFigures) -> None:
    labels = {"node": str(node.address)}
    out.gauge(
        "node_up", "1 for an engine that can serve or a pool that can be read.", labels, node.up
    )
    if node.sources is not None:
        out.gauge("kv_sources", "Nodes that the mover is connected to.", labels, node.sources)
    for page, add, table in (
        (node.status, out.counter, _STATUS_COUNTERS),
        (node.status, out.gauge, _STATUS_GAUGES),
        (node.load, out.counter, _LOAD_COUNTERS),
        (node.load, out.gauge, _LOAD_GAUGES),
    ):
        for field, name, meaning in table if page else ():
            add(name, meaning, labels, getattr(page, field))
