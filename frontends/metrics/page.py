"""What a scrape says: the workers' figures added up, and each node's own, once."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...nic.address import Address
from ...ringbuf.records import BLOCK_TOKENS
from ...ringbuf.ring_use import RingUse
from ..fleet.figures import NodeFigures
from .families import Families, Labels
from .ledger import Totals
from .series import COUNTERS, HISTOGRAMS, TOKEN_BOUNDS, parts_of, series_key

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
_DRAFT_COUNTERS = [
    ("drafts", "spec_decode_num_drafts", "Decodes that had a draft."),
    ("draft_tokens", "spec_decode_num_draft_tokens", "Tokens drafted."),
    ("accepted_tokens", "spec_decode_num_accepted_tokens", "Drafted tokens that were accepted."),
]
_LOAD_GAUGES = [("reserved_blocks", "kv_reserved_blocks", "Blocks that await a pull.")]


class ModelFacts(NamedTuple):
    name: str
    max_model_len: int
    engines: Mapping[str, Address]  # by label


@dataclass(frozen=True, kw_only=True)
class Page:
    models: Mapping[str, ModelFacts]  # by id. The series of any other are left out
    unplaced: Mapping[str, Address]  # engines of no model, by label
    nodes: Sequence[NodeFigures]
    kept: Totals
    live: Totals

    def write(self, out: Families) -> None:
        # A node that changes models is in two fleets for a moment.
        nodes = {address: NodeFigures(address, False, None) for address in self.unplaced.values()}
        for node in self.nodes:
            if node.up or node.address not in nodes:
                nodes[node.address] = node
        for model_id, model in self.models.items():
            for engine, address in model.engines.items():
                node = nodes.get(address) or NodeFigures(address, False, None)
                self._write_engine(out, series_key(model_id, engine), node)
        lone_name = next(iter(self.models.values())).name if len(self.models) == 1 else ""
        for engine, address in self.unplaced.items():
            _write_info(out, {"model_name": lone_name, "engine": engine}, address)
        self._write_kept(out)
        self._write_live(out)
        for node in nodes.values():
            _write_node(out, node)

    def _labels(self, key: str) -> Labels:
        model_id, engine = parts_of(key)
        return {"model_name": self.models[model_id].name, "engine": engine}

    def _write_engine(self, out: Families, key: str, node: NodeFigures) -> None:
        labels, status = self._labels(key), node.status
        engine = labels["engine"]
        _write_info(out, labels, node.address)
        rings = RingUse(*map(int, self.live.get(("rings", key), [0] * len(RingUse._fields))))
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
        for field, name, meaning in _DRAFT_COUNTERS if node.load else ():
            out.counter(name, meaning, labels, getattr(node.load, field))
        shape = {"block_size": str(BLOCK_TOKENS), "num_gpu_blocks": str(status.total_blocks)}
        out.gauge("cache_config_info", "The KV cache's shape.", {"engine": engine, **shape}, 1)

    def _write_kept(self, out: Families) -> None:
        for (name, *values), row in self.kept.items():
            if name in _FRONTEND_COUNTERS:
                meaning, names = _FRONTEND_COUNTERS[name]
                out.counter(name, meaning, dict(zip(names, values, strict=True)), row[0])
                continue
            if (model := self.models.get(parts_of(values[0])[0])) is None:
                continue
            labels = self._labels(values[0])
            if name in COUNTERS:
                out.counter(name, COUNTERS[name], labels, row[0])
            elif name in HISTOGRAMS:
                meaning, bounds = HISTOGRAMS[name]
                if bounds is TOKEN_BOUNDS:
                    bounds = bounds[: bisect_right(bounds, model.max_model_len)]
                out.histogram(name, meaning, labels, bounds, row)
            else:
                labels = {**labels, "finished_reason": values[1]}
                out.counter(name, "Requests that have ended.", labels, row[0])

    def _write_live(self, out: Families) -> None:
        (workers,) = self.live.get(("frontend_workers",), [0])
        out.gauge("frontend_workers", "Workers that serve.", {}, workers)
        name = "fabric_connected"
        for _, fabric in (key for key in self.kept if key[0] == "fabric_connections"):
            users = sum(n for key, (n, *_) in self.live.items() if key[:2] == (name, fabric))
            out.gauge(name, "1 for a fabric in use, else 0.", {"fabric": fabric}, min(users, 1))


def _write_info(out: Families, labels: Labels, address: Address) -> None:
    out.gauge("engine_info", "Which node an engine is.", {**labels, "node": str(address)}, 1)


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
