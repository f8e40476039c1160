"""The flags that `serve` shares with `engine`."""

import argparse
from collections.abc import Callable
from dataclasses import fields

from ..gpu_runtime.options import (
    DEFAULT_BATCHED_TOKENS,
    DEFAULT_SEQUENCES,
    LOAD_FORMATS,
    LOOPS,
    QUANTIZATIONS,
    SCHEDULING_POLICIES,
    EngineOptions,
)
from .arguments import count, seconds, share


def quantization(text: str) -> str:
    if (name := text.lower()) in QUANTIZATIONS:
        return name
    raise argparse.ArgumentTypeError(
        f"{text!r} is not supported: give the model's unquantised checkpoint, and int8 or none"
    )


def add_quantization_flag(add: Callable[..., object]) -> None:
    add(
        "--quantization",
        type=quantization,
        choices=QUANTIZATIONS,
        default="none",
        help="int8 quantises the weights as they load, to about half their size (default: none)",
    )


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face Hub id, or a folder")
    add = parser.add_argument_group("engine").add_argument
    add(
        "--device",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="auto takes the first visible GPU if it is usable, or else the CPU (default: auto)",
    )
    add(
        "--gpu-memory-utilization",
        type=share,
        default=EngineOptions.gpu_memory_utilization,
        metavar="SHARE",
        help="of all the GPU's memory, for the model and its KV cache (default: %(default)g)",
    )
    add(
        "--loop",
        choices=["auto", *LOOPS],
        default="auto",
        help="how a GPU gets from step to step; auto tries the first two (default: auto)",
    )
    add(
        "--threads",
        type=count(1, 1024),
        metavar="N",
        help="of the CPU device (default: the physical cores that this process may use)",
    )
    add(
        "--max-model-len",
        type=count(1, 2**24),
        metavar="N",
        help="tokens in a prompt and its reply (default: the model's context length)",
    )
    add(
        "--max-num-seqs",
        type=count(1, 4096),
        metavar="N",
        help=f"requests that run at once (default: {DEFAULT_SEQUENCES})",
    )
    add(
        "--max-num-batched-tokens",
        type=count(1, 2**17),
        metavar="N",
        help=f"tokens in one step (default: {DEFAULT_BATCHED_TOKENS} on the CPU, more on a GPU)",
    )
    add(
        "--kv-cache-tokens",
        type=count(1, 2**31),
        metavar="N",
        help="of the KV cache (default: on the CPU, 4 GiB or one full context, within half the "
        "free memory; on a GPU, what --gpu-memory-utilization leaves)",
    )
    add(
        "--enable-prefix-caching",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="reuse the KV of prompts that start alike (default: on)",
    )
    add(
        "--scheduling-policy",
        choices=SCHEDULING_POLICIES,
        default=EngineOptions.scheduling_policy,
        help="priority shares the engine between API keys, and orders each key's requests by their "
        "priority and prompt length; fcfs is first come, first served (default: %(default)s)",
    )
    add(
        "--speculate",
        choices=["auto", "off"],
        default="auto",
        help="auto guesses the next tokens from a request's own text, while that pays, and checks "
        "them in the same step (default: auto)",
    )
    add(
        "--load-format",
        choices=LOAD_FORMATS,
        default="auto",
        help="dummy fills the model's config with random weights (default: auto)",
    )
    add_quantization_flag(add)
    add(
        "--seed", type=count(0, 2**63), default=0, metavar="N", help="of dummy weights (default: 0)"
    )
    add(
        "--frontend-timeout",
        type=seconds(1),
        default=EngineOptions.frontend_timeout,
        metavar="SECONDS",
        help="of silence, after which a frontend's requests are cancelled (default: %(default)g)",
    )
    add(
        "--kv-events",
        metavar="ADDRESS",
        help="publish vLLM's KV events on a ZeroMQ socket, such as tcp://*:5557 or ipc://PATH; "
        "they hold token ids, so this exposes prompts to every subscriber (default: off)",
    )
    add(
        "--kv-events-topic",
        default="",
        metavar="TOPIC",
        help="of KV events; llm-d expects kv@POD@MODEL (default: empty)",
    )


def engine_options(args: argparse.Namespace) -> EngineOptions:
    names = [field.name for field in fields(EngineOptions)]
    return EngineOptions(**{name: getattr(args, name) for name in names if name in args})


def engine_arguments(options: EngineOptions) -> list[str]:
    """The command line that gives `hostless engine` these options."""
    words = []
    for name, value in vars(options).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None and name not in ("model", "served_model_name"):
            words.append(f"--{flag}={value}")
    return [*words, "--", options.model]
