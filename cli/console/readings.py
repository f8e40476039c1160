"""What /metrics said, under whatever prefix, and how that has changed of late."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator

from prometheus_client.parser import text_string_to_metric_families

WINDOW_SECONDS = 5.0
# Every server has it, and it goes down only when the whole server restarts.
_LANDMARK = "generation_tokens_total"

Labels = tuple[tuple[str, str], ...]


class Reading:
    def __init__(self, page: str, taken_at: float) -> None:
        """Raises ValueError unless the page has vLLM's names."""
        self.taken_at = taken_at
        self._series: dict[str, dict[Labels, float]] = defaultdict(dict)
        for family in text_string_to_metric_families(page):
            for sample in family.samples:
                _, colon, name = sample.name.rpartition(":")
                if colon and math.isfinite(sample.value):
                    self._series[name][tuple(sorted(sample.labels.items()))] = sample.value
        if _LANDMARK not in self._series:
            raise ValueError(f"no {_LANDMARK}")

    def series(self, name: str, **wanted: str) -> Iterator[tuple[Labels, float]]:
        for labels, value in self._series.get(name, {}).items():
            if all(pair in labels for pair in wanted.items()):
                yield labels, value

    def at(self, name: str, labels: Labels) -> float | None:
        return self._series.get(name, {}).get(labels)

    def total(self, name: str, **wanted: str) -> float | None:
        values = [value for _, value in self.series(name, **wanted)]
        return sum(values) if values else None

    def values_of(self, label: str, name: str = _LANDMARK, **wanted: str) -> list[str]:
        found = (dict(labels).get(label) for labels, _ in self.series(name, **wanted))
        return [value for value in dict.fromkeys(found) if value is not None]


class Window:
    """The last few seconds of readings. A change is None until there are two."""

    def __init__(self, first: Reading) -> None:
        self._readings = deque([first])

    @property
    def now(self) -> Reading:
        return self._readings[-1]

    def add(self, reading: Reading) -> None:
        if (reading.total(_LANDMARK) or 0) < (self.now.total(_LANDMARK) or 0):
            self._readings.clear()
        self._readings.append(reading)
        readings = self._readings
        while len(readings) > 2 and reading.taken_at - readings[1].taken_at >= WINDOW_SECONDS:
            readings.popleft()

    def rate(self, name: str, **wanted: str) -> float | None:
        rises = [rise for _, rise in self._rises(name, **wanted)]
        return sum(rises) / (self.now.taken_at - self._readings[0].taken_at) if rises else None

    def quantile(self, name: str, share: float) -> float | None:
        """Interpolated within its bucket, as Prometheus does."""
        below: dict[float, float] = defaultdict(float)
        for labels, rise in self._rises(f"{name}_bucket"):
            below[_number(dict(labels).get("le", ""))] += rise
        rank = share * below[math.inf]
        last_bound = last_count = 0.0
        for bound, count in sorted(below.items()):
            if count >= rank > 0:
                if bound == math.inf:
                    return last_bound
                return last_bound + (bound - last_bound) * (rank - last_count) / (
                    count - last_count
                )
            last_bound, last_count = bound, count
        return None

    def _rises(self, name: str, **wanted: str) -> Iterator[tuple[Labels, float]]:
        if len(self._readings) > 1:
            for labels, value in self.now.series(name, **wanted):
                if (before := self._readings[0].at(name, labels)) is not None:
                    yield labels, value - before if value >= before else value  # a node restarted


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 0.0
