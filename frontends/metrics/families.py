"""Collects a scrape's samples as prometheus-client's metric families, under one prefix."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

Labels = Mapping[str, str]


class Families(Collector):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._families: dict[str, Metric] = {}

    def collect(self) -> list[Metric]:
        return list(self._families.values())

    def counter(self, name: str, meaning: str, labels: Labels, value: float) -> None:
        family = self._family(name, meaning, "counter")
        family.add_sample(f"{family.name}_total", dict(labels), value)

    def gauge(self, name: str, meaning: str, labels: Labels, value: float) -> None:
        family = self._family(name, meaning, "gauge")
        family.add_sample(family.name, dict(labels), value)

    def histogram(
        self, name: str, meaning: str, labels: Labels, bounds: Sequence[float], row: Sequence[float]
    ) -> None:
        """`row` is a `Histogram`'s. Its counts after the last of `bounds` go to +Inf."""
        family = self._family(name, meaning, "histogram")
        *counts, total = row
        below = list(accumulate(counts))
        buckets = [*zip(map(floatToGoString, bounds), below, strict=False), ("+Inf", below[-1])]
        for bound, count in buckets:
            family.add_sample(f"{family.name}_bucket", {**labels, "le": bound}, count)
        family.add_sample(f"{family.name}_count", dict(labels), below[-1])
        family.add_sample(f"{family.name}_sum", dict(labels), total)

    def _family(self, name: str, meaning: str, kind: str) -> Metric:
        if name not in self._families:
            self._families[name] = Metric(f"{self._prefix}:{name}", meaning, kind)
        return self._families[name]
