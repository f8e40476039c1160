"""The flags that `serve` shares with its two halves, `engine` and `frontend`."""

import argparse
import re
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal

from ..gpu_runtime.options import (
    DEFAULT_BATCHED_TOKENS,
    DEFAULT_SEQUENCES,
    LOAD_FORMATS,
    LOOPS,
    QUANTIZATIONS,
    EngineOptions,
)
from ..nic.address import Address
from ..nic.fabric_options import FABRICS, FabricOptions

SUFFIXES = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}
LONGEST_SECONDS = 10**6


def count(least: int, most: int) -> Callable[[str], int]:
    """A whole number, which may be written as vLLM's are: 8k is 8000 and 8K is 8192."""

    def parse(text: str) -> int:
        match = re.fullmatch(r"(\d{1,20}(?:\.\d{1,9})?)([kKmM]?)", text.strip().replace("_", ""))
        value = Decimal(match[1]) * SUFFIXES[match[2]] if match else None
        if value is None or not least <= value <= most or value % 1:
            raise argparse.ArgumentTypeError(f"{text!r} is no whole number from {least} to {most}")
        return int(value)

    return parse


def seconds(least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if least <= float(text) <= LONGEST_SECONDS:
                return float(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f"{text!r} is no number of seconds from {least:g} to {LONGEST_SECONDS}"
        )

    return parse


def share(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is no number above 0 and up to 1")


def address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def peer_address(text: str) -> Address:
    if (parsed := address(text)).port == 0:
        raise argparse.ArgumentTypeError("port 0 is no engine's: give the one that it printed")
    return parsed


def model_name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is blank or not printable")
    return text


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


def add_fabric_flags(parser: argparse.ArgumentParser, *, listens: bool = False) -> None:
    add = parser.add_argument_group("fabric").add_argument
    add(
        "--fabric",
        choices=["auto", *FABRICS],
        default="auto",
        help=f"auto takes the first of {', '.join(FABRICS)} that both ends have (default: auto)",
    )
    add(
        "--rdma-device",
        metavar="NAME[:PORT]",
        help="for verbs (default: the active port that is nearest to the peer)",
    )
    add(
        "--gid-index",
        type=count(0, 255),
        metavar="N",
        help="for verbs (default: a routable RoCE v2 GID, or 0 on InfiniBand)",
    )
    add(
        "--rdma-traffic-class",
        type=count(0, 255),
        default=0,
        metavar="N",
        help="for RoCE: 4 times the DSCP of the lossless class (default: the other end's, or 0)",
    )
    if listens:
        add(
            "--tcp-port",
            type=count(0, 65535),
            default=0,
            metavar="N",
            help="of the tcp fabric, at the host of --listen (default: any that is free)",
        )


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--served-model-name",
        type=model_name,
        nargs="+",
        default=[],
        metavar="NAME",
        help="the model's name in the API (default: MODEL)",
    )
    parser.add_argument(
        "--shutdown-timeout",
        type=seconds(0),
        default=30.0,
        metavar="SECONDS",
        help="that running requests get after Ctrl-C or SIGTERM (default: %(default)g)",
    )


def fabric_options(args: argparse.Namespace) -> FabricOptions:
    names = [field.name for field in fields(FabricOptions)]
    return FabricOptions(**{name: getattr(args, name) for name in names if name in args})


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
