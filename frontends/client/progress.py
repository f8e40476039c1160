"""Shows how far a batch has come: a bar for a person, and a line now and then for a log."""

import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

LINE_SECONDS = 30.0


@dataclass
class Counts:
    """The event loop writes them, and the caller's thread reads them."""

    prompts: int
    checked: int = 0
    done: int = 0
    tokens: int = 0  # generated, for the prompts that are done


class _Bar(tqdm):  # type: ignore[type-arg]
    # By default tqdm starts a thread that never ends, and makes a named semaphore.
    monitor_interval = 0
    _lock = threading.RLock()


class Progress:
    """For the caller's thread, so that a notebook shows it under the right cell."""

    def __init__(self, counts: Counts, wanted: bool) -> None:
        self._counts = counts
        self._started = self._last_line = time.monotonic()
        self._stream: Any = sys.stderr if wanted and counts.prompts > 1 else None
        self._bar: _Bar | None = None
        if self._stream and not self._stream.closed and self._is_watched():
            self._bar = _Bar(
                total=counts.prompts, unit="prompt", file=self._stream, dynamic_ncols=True
            )

    def show(self) -> None:
        counts, now = self._counts, time.monotonic()
        if counts.checked < counts.prompts:
            note = f"{counts.checked} checked"
        else:
            note = f"{counts.tokens / max(now - self._started, 1e-3):.0f} tokens/s"
        with suppress(OSError, ValueError):  # a batch is worth more than its progress
            if self._bar is not None:
                self._bar.n = counts.done
                self._bar.set_postfix_str(note)
            elif self._stream and now - self._last_line >= LINE_SECONDS:
                self._last_line = now
                line = f"hostless: {counts.done} of {counts.prompts} prompts done, {note}"
                print(line, file=self._stream, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self.show()
            with suppress(OSError, ValueError):
                self._bar.close()

    def _is_watched(self) -> bool:
        return bool(self._stream.isatty()) or "ipykernel" in sys.modules
