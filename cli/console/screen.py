"""Takes over the terminal, and gives it back as it was."""

import asyncio
import os
import shutil
import signal
import sys
import termios
import tty
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

# The alternate screen, the cursor hidden, and no wrapping of a line that is too wide after all.
_TAKE = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_GIVE_BACK = "\x1b[?7h\x1b[?25h\x1b[?1049l"
_QUIT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_QUIT_KEYS = frozenset(b"qQ\x04")

Draw = Callable[[int], Sequence[str]]  # from a width to lines of printable text


class Screen:
    """A context manager, for a running event loop. `quit` gets the command's exit status."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self._loop = asyncio.get_running_loop()
        self._keyboard = sys.stdin.fileno() if sys.stdin.isatty() else None
        self.quit: asyncio.Future[int] = self._loop.create_future()

    def __enter__(self) -> Self:
        for number in _QUIT_SIGNALS:
            self._loop.add_signal_handler(number, self._leave, 128 + number)
        self._loop.add_signal_handler(signal.SIGWINCH, self.redraw)
        self._loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back()
        for number in (signal.SIGWINCH, signal.SIGTSTP):
            self._loop.remove_signal_handler(number)

    def redraw(self) -> None:
        width, height = _size()
        lines = list(self._draw(width))
        if len(lines) > height > 1:
            lines[height - 1 :] = [f"({len(lines) - height + 1} more lines)"]
        rows = "\r\n".join(f"\x1b[K{line[:width]}" for line in lines[:height])
        self._write(f"\x1b[H{rows}" + ("\r\n\x1b[J" if len(lines) < height else ""))

    def _take(self) -> None:
        if self._keyboard is not None:
            self._modes = termios.tcgetattr(self._keyboard)
            tty.setcbreak(self._keyboard, termios.TCSANOW)  # keys typed ahead count
            self._loop.add_reader(self._keyboard, self._on_keys, self._keyboard)
        self._write(_TAKE)
        self.redraw()

    def _give_back(self) -> None:
        self._write(_GIVE_BACK)
        if self._keyboard is not None:
            self._loop.remove_reader(self._keyboard)
            with suppress(termios.error):  # the terminal has closed
                termios.tcsetattr(self._keyboard, termios.TCSANOW, self._modes)

    def _suspend(self) -> None:
        self._give_back()
        self._loop.remove_signal_handler(signal.SIGTSTP)
        signal.raise_signal(signal.SIGTSTP)
        self._loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        self._take()

    def _on_keys(self, keyboard: int) -> None:
        try:
            keys = os.read(keyboard, 1024)
        except OSError:
            keys = b""
        if not keys or _QUIT_KEYS.intersection(keys):
            self._leave(0)

    def _write(self, text: str) -> None:
        try:
            print(text, end="", flush=True)
        except OSError:
            self._leave(128 + signal.SIGHUP)

    def _leave(self, status: int) -> None:
        if not self.quit.done():
            self.quit.set_result(status)


def _size() -> os.terminal_size:
    """The terminal's own word comes first, as COLUMNS does not follow a resize."""
    with suppress(OSError):
        if all(size := os.get_terminal_size()):
            return size
    return shutil.get_terminal_size()
