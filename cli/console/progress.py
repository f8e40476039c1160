"""Lines of progress on standard error, and what is being waited for."""

import os
import sys
import threading
import time
from contextlib import suppress

from .safe_text import harmless

ERASE_LINE = "\r\x1b[K"
PLAIN_SECONDS = 30.0


class Progress:
    """On a terminal the wait is a last line that is redrawn; elsewhere a plain one now and then."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        self._began = time.monotonic()
        self._awaited = ""
        self._lock = threading.Lock()
        self._over = threading.Event()

    def __enter__(self) -> "Progress":
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self.waiting("")

    def say(self, line: str) -> None:
        self._write(harmless(line).replace("\n", "\\n") + "\n")

    def waiting(self, what: str) -> None:
        self._awaited = what
        self._write("")

    def _tick(self) -> None:
        while not self._over.wait(1.0 if self._live else PLAIN_SECONDS):
            self._write("" if self._live or not self._awaited else self._wait_line() + "\n")

    def _wait_line(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        return f"[{minutes}:{seconds:02}] Waiting for {self._awaited}" if self._awaited else ""

    def _write(self, text: str) -> None:
        # A terminal that has closed must not keep a launch from being undone.
        with self._lock, suppress(OSError):
            if self._live:
                columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                text = ERASE_LINE + text + self._wait_line()[: columns - 1]
            sys.stderr.write(text)
            sys.stderr.flush()
