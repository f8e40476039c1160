"""Turns samples into figures, and holds them against their targets."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from ..figure import Figure, RanOn
from .launches import HOSTLESS
from .subject import Kind, Subject

ByServer = Mapping[str, Sequence[float]]


class Measure(NamedTuple):
    name: str
    unit: str
    target: float | None = None  # of a dense model in 16 bits


RATE = "tokens/s"
MEASURES = {
    "decode": Measure("Decode, one stream", RATE),
    "prefill": Measure("Prefill of 512 tokens", RATE),
    "streams": Measure("8 streams, 128 in and 64 out", RATE),
    "long_decode": Measure("Decode at 4,000 tokens of context", RATE),
    "longest_gap": Measure("Longest gap beside a 4,000-token prompt", "ms", 400),
    "long_alone": Measure("That prompt's first token, alone", "s"),
    "long_beside": Measure("That prompt's first token, beside the stream", "s"),
    "long_slowdown": Measure("That prompt's slowdown", "times", 1.3),
    "memory": Measure("Memory beyond weights and KV", "MB", 300),
    "memory_total": Measure("PSS of all processes", "MB"),
    "memory_weights": Measure("Resident weights", "MB"),
    "memory_checkpoint": Measure("The checkpoint's tensors", "MB"),
    "memory_kv": Measure("Resident KV pool", "MB"),
    "start": Measure("Start to first token", "s", 5),
    "idle": Measure("CPU when idle", "% of a core", 3),
}
# Against llama.cpp on the same cores.
TARGET_RATIOS: dict[Kind, dict[str, float]] = {
    "dense": {"decode": 1.3, "prefill": 1.7, "streams": 1.9, "long_decode": 2.0},
    "int8": {"decode": 1.3, "prefill": 1.5},
    "experts": {"decode": 1.2, "prefill": 1.4},
}
BANDWIDTH_PERCENT = 85  # which meets a dense model's target for decode as well


def best_peer(measure: str, samples: ByServer) -> str | None:
    best = max if MEASURES[measure].unit == RATE else min
    peers = [name for name in samples if name != HOSTLESS]
    return best(peers, key=lambda name: median(samples[name]), default=None)


def figures(
    samples: Mapping[str, ByServer], subject: Subject, ran_on: RanOn, *, judged: bool
) -> list[Figure]:
    """`judged` is for a run that is as the targets assume: on the CPU, and with no foreign peer."""
    found = {}
    for key, measure in MEASURES.items():
        if key in samples:
            peer = best_peer(key, samples[key])
            found[key] = Figure(
                name=measure.name,
                unit=measure.unit,
                ours=list(samples[key][HOSTLESS]),
                peer=list(samples[key][peer]) if peer else [],
                peer_name=peer or "",
                lower_is_better=measure.unit != RATE,
                target=measure.target if judged and subject.kind == "dense" else None,
                target_ratio=TARGET_RATIOS[subject.kind].get(key) if judged and peer else None,
                ran_on=ran_on,
            )
    if "bandwidth" not in samples:
        return list(found.values())
    decode, bandwidths = found.pop("decode"), samples["bandwidth"][HOSTLESS]
    share = _bandwidth_share(decode, bandwidths, subject.step_bytes)
    if subject.kind == "dense" and decode.met is False and median(share.ours) >= BANDWIDTH_PERCENT:
        decode.met, decode.note = True, f"Met by reaching {BANDWIDTH_PERCENT}% of the bandwidth."
    return [decode, share, *found.values()]


def _bandwidth_share(decode: Figure, gigabytes: Sequence[float], step_bytes: int) -> Figure:
    """Each round's rate against that round's bandwidth, which drifts on a shared machine."""
    rounds = zip(decode.ours, gigabytes, strict=True)
    return Figure(
        name="One stream's share of memory bandwidth",
        unit="%",
        ours=[100 * rate * step_bytes / (limit * 1e9) for rate, limit in rounds],
        ran_on=decode.ran_on,
        note=f"A token reads {step_bytes / 1e6:,.0f} MB of weights, and a loop that only reads "
        f"reaches {median(gigabytes):.1f} GB/s.",
    )
