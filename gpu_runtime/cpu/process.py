"""The CPU device's process."""

import os
import signal
import subprocess
from collections.abc import Sequence

from ...errors import HostlessError
from ...nic.child_process import ChildProcess

EXIT_SECONDS = 2.0
LONGEST_LAST_WORDS = 2000
# What it says when it can get no memory, or no stack for a thread.
SHORTAGES = ("mmap", "bad_alloc", "Resource temporarily unavailable")


class DeviceProcess:
    def __init__(self, command: Sequence[str], inherited: Sequence[int]) -> None:
        try:
            self._child = ChildProcess(command, stderr=subprocess.PIPE, pass_fds=inherited)
        except OSError as error:
            raise HostlessError(
                f"Cannot start {command[0]} ({error.strerror}); install Hostless again."
            ) from error
        assert self._child.popen.stderr
        self._stderr = self._child.popen.stderr
        # It writes there only as it fails, so readable means that it has failed or exited.
        self.fault = self._stderr.fileno()

    def failure(self) -> HostlessError:
        """Once `fault` is readable."""
        code, words = self.wait(), self.close()
        if any(shortage in words for shortage in SHORTAGES):
            return HostlessError(
                "The CPU device could not get its memory or threads; raise `ulimit -v`, "
                "or lower --kv-cache-tokens, --max-model-len or --threads."
            )
        if code == -signal.SIGKILL:
            return HostlessError(
                "The CPU device was killed, perhaps for lack of memory; "
                "if so, lower --kv-cache-tokens."
            )
        how = f"signal {-code}" if code < 0 else f"status {code}"
        return HostlessError(
            f"The CPU device exited with {how} ({words or 'it gave no reason'}); start it again."
        )

    def wait(self) -> int:
        """Once it has been told to stop. It is killed if it does not. Returns its status."""
        return self._child.end(EXIT_SECONDS)

    def close(self) -> str:
        """Waits for it, and returns what it wrote. It may be called again."""
        self.wait()
        if self._stderr.closed:
            return ""
        with self._stderr:
            return " ".join(os.fsdecode(self._stderr.read(LONGEST_LAST_WORDS)).split())
