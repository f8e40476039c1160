"""What `launch`, `status`, `logs` and `down` share."""

import argparse
import time
from pathlib import Path

from . import signals


def add_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the cluster file")


def prepare() -> None:
    """Any stop signal is then like Ctrl-C, and there are descriptors enough for many machines."""
    from ..cluster.launch.interrupts import interrupt
    from ..nic.descriptors import allow_descriptors
    from .console.safe_text import tolerate_any_character

    echoes_end = 0.0

    def on_signal() -> None:
        nonlocal echoes_end
        if time.monotonic() > echoes_end:
            echoes_end = time.monotonic() + signals.ECHO_SECONDS
            interrupt()

    signals.handle(on_signal)
    allow_descriptors()
    tolerate_any_character()
