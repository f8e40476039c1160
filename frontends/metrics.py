"""GET /metrics, in Prometheus's formats.

Figures that something else already keeps are read at a scrape, so they cost a request nothing.
Each group of them is one function, which `Metrics.scrape` calls.
"""

from collections.abc import Mapping, Sequence

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from ..nic.usage import Usage
from .fleet.figures import NodeFigures
from .fleet.fleet import Fleet
from .fleet.journey import Tally

PREFIX = "hostless:"

# A field of a node's status page or load page, the name of its metric, and its meaning.
_STATUS_COUNTERS = [("computed_tokens", "node_computed_tokens", "Tokens run through the model.")]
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


class Metrics:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    async def scrape(self, request: web.Request) -> web.Response:
        fleet = self._fleet
        nodes = await fleet.nodes()
        metrics = (
            _fabric_metrics(fleet.usage()) + _fleet_metrics(fleet.tally) + _node_metrics(nodes)
        )
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(_Scrape(metrics)), headers={"Content-Type": content_type})


class _Scrape(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _fabric_metrics(usages: Mapping[str, Usage]) -> list[Metric]:
    by_operation = ("fabric", "operation")
    operations = _counter("fabric_operations", "One-sided operations posted.", *by_operation)
    moved = _counter("fabric_bytes", "Bytes that one-sided operations moved.", *by_operation)
    connections = _counter("fabric_connections", "Connections made to engines.", "fabric")
    connected = _gauge("fabric_connected", "1 for a fabric in use, else 0.", "fabric")
    for fabric, usage in usages.items():
        operations.add_metric([fabric, "read"], usage.reads)
        operations.add_metric([fabric, "write"], usage.writes)
        moved.add_metric([fabric, "read"], usage.bytes_read)
        moved.add_metric([fabric, "write"], usage.bytes_written)
        connections.add_metric([fabric], usage.connections)
        connected.add_metric([fabric], usage.connected)
    return [operations, moved, connections, connected]


def _fleet_metrics(tally: Tally) -> list[Metric]:
    failovers = _counter("failovers", "Times that a request went on with another engine.")
    failovers.add_metric([], tally.failovers)
    disaggregated = _counter("disaggregated_requests", "Requests that went by a prefill engine.")
    disaggregated.add_metric([], tally.disaggregated_requests)
    return [failovers, disaggregated]


def _node_metrics(nodes: Sequence[NodeFigures]) -> list[Metric]:
    up = _gauge("node_up", "1 for an engine that can serve or a pool that can be read.", "node")
    sources = _gauge("kv_sources", "Nodes that the mover is connected to.", "node")
    for node in nodes:
        up.add_metric([str(node.address)], node.up)
        if node.sources is not None:
            sources.add_metric([str(node.address)], node.sources)
    metrics: list[Metric] = [up, sources]
    statuses = {str(node.address): node.status for node in nodes if node.status}
    loads = {str(node.address): node.load for node in nodes if node.load}
    for pages, make, table in (
        (statuses, _counter, _STATUS_COUNTERS),
        (statuses, _gauge, _STATUS_GAUGES),
        (loads, _counter, _LOAD_COUNTERS),
        (loads, _gauge, _LOAD_GAUGES),
    ):
        for field, name, meaning in table:
            metrics.append(family := make(name, meaning, "node"))
            for address, page in pages.items():
                family.add_metric([address], getattr(page, field))
    return metrics


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(PREFIX + name, meaning, labels=labels)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
