"""The parts of the suite, in the order in which they run and are reported."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ...errors import HostlessError
from ..command import DEFAULT_MODEL
from ..reference import require_transformers
from ..scheduler_step import require_program
from ..starved_host.treatments import split_cores
from . import needs
from .needs import Setup

# As in the names of --gguf's files, with their titles and Hub ids.
MODELS = {
    "135m": ("SmolLM2-135M", DEFAULT_MODEL),
    "360m": ("SmolLM2-360M", "HuggingFaceTB/SmolLM2-360M-Instruct"),
    "granite": ("Granite-MoE", "ibm-granite/granite-3.1-1b-a400m-instruct"),
}
SPEEDS = "decode,prefill,streams,long-decode"
BENCH = "hostless.bench."

# Gives further arguments, or none, or raises HostlessError.
Need = Callable[[], Sequence[str] | None]


@dataclass(frozen=True)
class Part:
    name: str
    title: str
    minutes: float  # about, on two cores
    words: Sequence[str]  # after `python -m`; the last is the flag that takes the file for its JSON
    needs: Sequence[Need] = field(default=(), kw_only=True)
    wants: Sequence[Need] = field(default=(), kw_only=True)  # a peer, without which it still runs
    plot: str = field(default="", kw_only=True)


def _bench(command: str, *more: str) -> list[str]:
    return [*(BENCH + command).split(), *more, "--json"]


def catalogue(setup: Setup) -> list[Part]:
    return [*_hosts(setup), *_peers(setup), *_features(setup), *_transport(setup), *_rest(setup)]


def select(parts: Sequence[Part], names: Sequence[str]) -> list[Part]:
    """A name with a slash is one part, and one without is all that start with it."""

    def is_named(part: Part, name: str) -> bool:
        return name in (part.name, part.name.partition("/")[0])

    for name in names:
        if not any(is_named(part, name) for part in parts):
            raise HostlessError(f"--only {name!r} names no part; --list shows them.")
    return [part for part in parts if any(is_named(part, name) for name in names)]


def _two_cores() -> None:
    split_cores()


def _hosts(setup: Setup) -> Iterator[Part]:
    yield Part(
        "host/cpu",
        "A starved or frozen host, on the CPU",
        1,
        _bench("starved_host"),
        needs=[_two_cores],
        wants=[partial(needs.llama_cpp, setup, "llama-server", "135m-f16.gguf")],
        plot="host-cpu",
    )
    yield Part(
        "host/gpu",
        "A starved or frozen host, on a GPU",
        2,
        _bench("starved_host --device cuda --tokens 1024"),
        needs=[needs.gpu, _two_cores],
        plot="host-gpu",
    )
    words = ["hostless.cli", "gpu-check", "--output"]
    yield Part("gpu-check", "On a GPU", 10, words, needs=[needs.gpu], plot="gpu")


def _peers(setup: Setup) -> Iterator[Part]:
    for model, quantization, measures, minutes in (
        ("135m", "none", SPEEDS, 2),
        ("360m", "none", SPEEDS, 5),
        ("135m", "int8", "decode,prefill", 1),
        ("360m", "int8", "decode,prefill", 1.5),
        ("granite", "none", "decode,prefill", 2),
    ):
        (title, hub_id), int8 = MODELS[model], quantization == "int8"
        gguf = f"{model}-{'q8_0' if int8 else 'f16'}.gguf"
        yield Part(
            f"versus/{model}{'-int8' * int8}",
            f"{title}, {'int8' if int8 else '16-bit'}",
            minutes,
            _bench(
                f"versus_llama_cpp --model {hub_id} --quantization {quantization} --only {measures}"
            ),
            needs=[partial(needs.llama_cpp, setup, "llama-server", gguf)],
            plot="versus",
        )
    yield Part(
        "serving",
        "A long prompt, the start, memory and idling",
        3,
        _bench("versus_llama_cpp --only start,long-prompt,idle,memory --rounds 3"),
        wants=[partial(needs.llama_cpp, setup, "llama-server", "135m-f16.gguf")],
    )
    flags = ["--model", setup.peer_model, f"--serve-flags={setup.serve_flags}"]
    for name, url in setup.peers.items():
        words = _bench(f"versus_llama_cpp --only {SPEEDS},long-prompt", *flags, "--peer", url)
        yield Part(f"peer/{name}", f"Against {name}", 5, words, needs=[_best_device], plot="peers")


def _best_device() -> list[str]:
    with suppress(HostlessError):
        needs.gpu()
        return ["--device", "cuda"]
    return []


def _features(setup: Setup) -> Iterator[Part]:
    parts = (
        Part("speculation", "Speculation", 1, _bench("speculation")),
        Part("scheduling", "Scheduling policy", 1.5, _bench("scheduling")),
        Part(
            "quantization",
            "The quality of int8",
            1,
            _bench("quantization"),
            needs=[require_transformers],
            wants=[partial(needs.llama_cpp, setup, "llama-perplexity", "135m-q8_0.gguf")],
        ),
        Part("structured", "Under a JSON schema", 1, _bench("structured")),
        Part(
            "kv/disaggregation",
            "Disaggregation",
            2,
            _bench("kv_fabric --only disaggregation"),
            needs=[_two_cores],
        ),
    )
    return (replace(part, plot="features") for part in parts)


def _transport(setup: Setup) -> Iterator[Part]:
    peers = [partial(needs.copy_peers, setup)]
    yield Part("kv/copy-rate", "Copy rate", 1, _bench("copy_rate"), wants=peers, plot="transport")
    yield Part("kv/peer-prefix", "A prefix from a peer", 1, _bench("kv_fabric --only peer-prefix"))
    yield Part(
        "kv/pause", "A stream loses its engine", 1, _bench("kv_fabric --only pause --rounds 3")
    )
    yield Part("kv/decision", "A routing decision", 0.2, _bench("kv_fabric --only decision"))
    yield Part("rings", "Rings against ZeroMQ", 1.5, _bench("ring_latency"), plot="transport")
    words = _bench("roce_reads")
    yield Part("soft-roce", "Soft-RoCE", 3, words, needs=[needs.soft_roce], plot="transport")


def _rest(setup: Setup) -> Iterator[Part]:
    trace = partial(needs.trace, setup)
    yield Part("frontend", "The frontend", 1.5, _bench("frontend"))
    yield Part("scheduler", "The scheduler", 0.1, _bench("scheduler_step"), needs=[require_program])
    yield Part("accuracy", "Accuracy", 0.3, _bench("accuracy"), needs=[require_transformers])
    yield Part("simulator/reuse", "Simulated reuse", 3, _bench("simulator.reuse"), needs=[trace])
    words = _bench("simulator.accuracy")
    yield Part(
        "simulator/accuracy", "The simulator's accuracy", 4, words, needs=[trace, _two_cores]
    )
