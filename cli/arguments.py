"""The types of flags' values, and the flags that every serving command has."""

import argparse
import re
from collections.abc import Callable
from decimal import Decimal

from ..nic.address import Address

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
