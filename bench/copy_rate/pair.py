"""A source and a destination in processes of their own, which run only when it is their turn."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from ...errors import HostlessError
from ...nic.child_process import ChildProcess
from .contenders import Contender

ANSWER_SECONDS = 60.0


class _End:
    def __init__(self, contender: Contender, peers: Path | None, stack: ExitStack) -> None:
        self._label = contender.label
        self._output = stack.enter_context(TemporaryFile())  # noqa: SIM115
        environment = os.environ | contender.environment
        python, package = sys.executable, f"{__package__}.ends"
        if contender.is_peer:
            python, package = f"{peers}/bin/python", "ends"
            environment["PYTHONPATH"] = str(Path(__file__).parent)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = ChildProcess(
                [python, "-B", "-P", "-m", f"{package}.{contender.module}", str(theirs.fileno())],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdout=self._output,
                stderr=subprocess.STDOUT,
            )
            stack.callback(self.process.end, 0)
            ours.settimeout(ANSWER_SECONDS)
            self._talk = stack.enter_context(ours.makefile("rwb", buffering=0))

    def ask(self, message: object) -> Any:
        try:
            self._talk.write(json.dumps(message).encode() + b"\n")
            return json.loads(self._talk.readline())
        except (OSError, ValueError):
            self._output.seek(0)
            said = self._output.read().decode(errors="replace").strip().splitlines()
            cause = said[-1] if said else "it said nothing"
            raise HostlessError(
                f"{self._label} gave no answer ({cause}); docs/bench.md says what it needs."
            ) from None


class Pair:
    """Its processes last as long as `stack`."""

    def __init__(
        self,
        contender: Contender,
        block_bytes: int,
        blocks: int,
        peers: Path | None,
        stack: ExitStack,
    ) -> None:
        self.contender, self._bytes = contender, block_bytes * blocks
        self._ends = source, destination = [_End(contender, peers, stack) for _ in range(2)]
        opening = {"block_bytes": block_bytes, "blocks": blocks, "fabric": contender.fabric}
        with self._running():
            card = source.ask(opening | {"card": None})
            destination.ask(opening | {"card": card})

    def copy(self, batch: int) -> float:
        """Copies every block once, and returns the bytes a second."""
        with self._running():
            answer = self._ends[1].ask(batch)
        if answer["wrong_blocks"]:
            raise HostlessError(
                f"{self.contender.label} delivered {answer['wrong_blocks']} wrong blocks."
            )
        return float(self._bytes / answer["seconds"])

    @contextmanager
    def _running(self) -> Iterator[None]:
        """A peer's idle threads may spin, and would take a core from the next contender."""
        for end in self._ends:
            end.process.popen.send_signal(signal.SIGCONT)
        yield
        for end in self._ends:
            end.process.popen.send_signal(signal.SIGSTOP)
