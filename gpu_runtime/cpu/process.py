"""The CPU device's process."""

import os
import signal
import subprocess
from collections.abc import Sequence

from ...errors import HostlessError

EXIT_SECONDS = 2.0
LONGEST_LAST_WORDS = 2000


class DeviceProcess:
    """Its standard input is its lifeline: it exits when that closes, as when the host dies."""

    def __init__(self, command: Sequence[str], inherited: Sequence[int]) -> None:
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=inherited
            )
        except OSError as error:
            raise HostlessError(
                f"Cannot start {command[0]} ({error.strerror}); install Hostless again."
            ) from error
        assert self._process.stderr
        # It writes there only as it fails, so readable means that it has failed or exited.
        self.fault = self._process.stderr.fileno()

    def failure(self) -> HostlessError:
        """Once `fault` is readable."""
        words = self.close()
        code = self._process.returncode
        if code == -signal.SIGKILL:
            return HostlessError(
                "The CPU device was killed, perhaps for lack of memory; "
                "if so, lower --kv-cache-tokens."
            )
        if words.startswith("mmap"):
            return HostlessError(
                "The CPU device could not map its memory; "
                "raise `ulimit -v`, or lower --kv-cache-tokens or --max-model-len."
            )
        how = f"signal {-code}" if code < 0 else f"status {code}"
        return HostlessError(f"The CPU device exited with {how}: {words or 'it gave no reason'}.")

    def close(self) -> str:
        """Ends it if it still runs, and returns what it wrote."""
        if self._process.returncode is not None:
            return ""
        try:
            _, words = self._process.communicate(timeout=EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            _, words = self._process.communicate()
        return " ".join(os.fsdecode(words[:LONGEST_LAST_WORDS]).split())
