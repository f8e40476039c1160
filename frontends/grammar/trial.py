"""Tries a grammar in a process that can be lost, before the frontend compiles it.

llguidance overflows its stack on a long chain of references, takes minutes over some schemas,
and cannot be interrupted. In the frontend the first would end every stream.
"""

import contextlib
import json
import signal
import subprocess
import sys

from ..api_error import ApiError, shutting_down
from . import trial_process
from .lexicon import Lexicon
from .source import refusal, rules_of
from .spec import GrammarSpec

MAX_CPU_SECONDS = 5.0


class Trial:
    """For one thread at a time, but for `close`. The process starts on first use."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def passed(self, spec: GrammarSpec, lexicon: Lexicon) -> str:
        """llguidance's source for `spec`. The error blames the part at fault."""
        source, report = self._ask(spec, lexicon)
        if not report:
            return source
        for part in spec.parts:
            self.passed(part, lexicon)
        raise refusal(spec, report)

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.kill()
            process.wait()

    def forget_process(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass  # leaving closes the pipes

    def _ask(self, spec: GrammarSpec, lexicon: Lexicon) -> list[str]:
        lines: list[object] = [rules_of(spec, lexicon)]
        if self._process is None or self._process.poll() is not None:
            self.forget_process()
            self._process = _start()
            lines.insert(0, lexicon.outline())
        process = self._process
        assert process.stdin
        assert process.stdout
        if not self._closed:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.writelines(json.dumps(line).encode() + b"\n" for line in lines)
                process.stdin.flush()
            if (answer := process.stdout.readline()).endswith(b"\n"):
                return list(json.loads(answer))
            process.wait()
        self.forget_process()
        raise shutting_down() if self._closed else _loss(spec, process.returncode)


def _start() -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            [sys.executable, "-P", trial_process.__file__, str(MAX_CPU_SECONDS)],
            stdin=subprocess.PIPE,  # it leaves when this closes
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a panic would quote the user's text
            start_new_session=True,  # Ctrl-C drains the frontend, which may still need it
        )
    except OSError as error:
        raise ApiError(503, f"The grammar compiler cannot start ({error.strerror}).") from None


def _loss(spec: GrammarSpec, status: int) -> ApiError:
    if status == -signal.SIGPROF:
        return refusal(spec, f"it takes more than {MAX_CPU_SECONDS:g} s; make it simpler")
    if -status in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        return refusal(spec, "it is too large, or its rules or `$ref`s form too long a chain")
    return ApiError(503, f"The grammar compiler ended with status {status}: try again.")
