"""Turns samples into medians, spreads and ratios."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import msgspec

from ..table import format_table
from .launches import HOSTLESS

Samples = Mapping[str, Mapping[str, Sequence[float]]]  # by measure, then by server


class Measure(NamedTuple):
    label: str
    higher_is_better: bool = False


MEASURES = {
    "decode": Measure("Decode, one stream (tokens/s)", higher_is_better=True),
    "prefill": Measure("Prefill of 512 (tokens/s)", higher_is_better=True),
    "streams": Measure("8 streams, 128 in and 64 out (tokens/s)", higher_is_better=True),
    "longest_gap": Measure("Longest gap beside a 4,000-token prompt (ms)"),
    "long_alone": Measure("  that prompt's first token, alone (s)"),
    "long_beside": Measure("  beside the stream (s)"),
    "long_slowdown": Measure("  slowdown (times)"),
    "memory": Measure("Memory beyond weights and KV (MB)"),
    "memory_total": Measure("  PSS of all processes"),
    "memory_weights": Measure("  resident weights"),
    "memory_checkpoint": Measure("  the checkpoint's tensors"),
    "memory_kv": Measure("  resident KV pool"),
    "start": Measure("Start to first token (s)"),
    "idle": Measure("CPU when idle (% of a core)"),
}


class Figure(msgspec.Struct):
    median: float
    samples: list[float]


class Row(msgspec.Struct):
    label: str
    servers: dict[str, Figure]
    best_peer: str | None
    ratio: float | None  # Hostless's median over the best peer's


def compare(samples: Samples) -> dict[str, Row]:
    return {name: _row(MEASURES[name], samples[name]) for name in MEASURES if name in samples}


def _row(measure: Measure, samples: Mapping[str, Sequence[float]]) -> Row:
    servers = {name: Figure(median(values), list(values)) for name, values in samples.items()}
    peers = {name: figure.median for name, figure in servers.items() if name != HOSTLESS}
    best = max if measure.higher_is_better else min
    peer = best(peers, key=peers.__getitem__) if peers else None
    ratio = servers[HOSTLESS].median / peers[peer] if peer and peers[peer] else None
    return Row(measure.label, servers, peer, ratio)


def format_rows(rows: Mapping[str, Row]) -> str:
    table = [["Median (least to most)", HOSTLESS, "Peer", "Ratio", "The better peer"]]
    for row in rows.values():
        cells = [row.label, _format_figure(row.servers[HOSTLESS])]
        if row.best_peer:
            ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
            cells += [_format_figure(row.servers[row.best_peer]), ratio, row.best_peer]
        table.append(cells)
    return format_table(table)


def _format_figure(figure: Figure) -> str:
    digits = 0 if figure.median >= 100 else 1 if figure.median >= 10 else 2
    text = f"{figure.median:,.{digits}f}"
    if len(figure.samples) == 1:
        return text
    return f"{text} ({min(figure.samples):,.{digits}f} to {max(figure.samples):,.{digits}f})"
