"""The speed probes' findings in the form that all benchmarks share."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ..figure import Figure, ran_on
from .targets import (
    BANDWIDTH_PERCENT,
    BUSY_LOSS_PERCENT,
    CUBLAS_PERCENT,
    GAP_US,
    MODEL,
    Decode,
    Figures,
    decodes,
)


def headlines(figures: Figures) -> list[Figure]:
    measured = decodes(figures)
    found = [
        figure
        for (model, loop), decode in measured.items()
        for figure in _decode(model, loop, decode, measured.get((model, "host")))
    ]
    for probe, findings in figures.items():
        found += _others(probe, findings)
    return found


def _figure(name: str, unit: str, value: float, **rest: Any) -> Figure:
    lower = unit in ("µs", "s", "% lost")
    return Figure(
        name=name, unit=unit, ours=[value], lower_is_better=lower, ran_on=ran_on("cuda"), **rest
    )


def _against(peer_name: str, value: float | None) -> dict[str, Any]:
    return {"peer": [value], "peer_name": peer_name} if value else {}


def _decode(model: str, loop: str, own: Decode, host: Decode | None) -> Iterator[Figure]:
    name, judged = f"{model}, {loop}: ", model == MODEL and loop != "host"
    host, against = None if loop == "host" else host, partial(_against, "--loop host")
    yield _figure(name + "one stream", "tokens/s", own.rate, **against(host.rate if host else None))
    if (share := own.bandwidth_percent) is not None:
        yield _figure(
            name + "of bandwidth", "%", share, target=BANDWIDTH_PERCENT if judged else None
        )
    yield _figure(name + "gap between steps", "µs", own.gap_us, target=GAP_US if judged else None)
    if own.busy_rate is not None:
        name += "every core busy"
        yield _figure(name, "tokens/s", own.busy_rate, **against(host.busy_rate if host else None))
        loss = 100 * (1 - own.busy_rate / own.rate)
        yield _figure(
            f"{name}, to idle", "% lost", loss, target=BUSY_LOSS_PERCENT if judged else None
        )


def _others(probe: str, found: Mapping[str, Any]) -> Iterator[Figure]:
    kind, _, subject = probe.partition("/")
    name = subject.replace("/", ", ") + ": "
    if "bytes_per_second" in found:
        yield _figure("Memory bandwidth", "GB/s", found["bytes_per_second"] / 1e9)
    elif "warm_seconds" in found:
        yield _figure(name + "start with no compiled kernels", "s", found["cold_seconds"])
        yield _figure(name + "start with them", "s", found["warm_seconds"])
    elif kind == "decode" and "prefill" in found:
        batch, prefill = found["batch"], found["prefill"]
        yield _figure(f"{name}{batch['streams']} streams", "tokens/s", batch["tokens_per_second"])
        name += f"prefill of {prefill['tokens']:,}"
        yield _figure(name, "tokens/s", prefill["tokens_per_second"])
    elif kind == "matmuls":
        for matmul, sizes in found.items():
            for size in sizes:
                judged = subject == MODEL and size["cublas_us"]
                yield _figure(
                    f"{name}{matmul}, {size['rows']:,} rows",
                    "µs",
                    size["us"],
                    target_ratio=CUBLAS_PERCENT / 100 if judged else None,
                    **_against("cuBLAS", size["cublas_us"]),
                )
