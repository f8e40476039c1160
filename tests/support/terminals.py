"""A `hostless` command on a pseudo-terminal of its own, with a person's keyboard."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios

from support.processes import HOSTLESS, PATIENCE, wait_until

# Like a shell, it makes the terminal its own, so that Ctrl-C and a resize become signals.
_LAUNCHER = ["setsid", "--ctty", *HOSTLESS]
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\r")


def client_environment(**variables):
    unset = ("OPENAI_API_KEY", "HOSTLESS_API_KEY", "NO_COLOR", "COLUMNS", "LINES")
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    return kept | {"TERM": "xterm", "LC_ALL": "C.UTF-8", "INPUTRC": os.devnull} | variables


class Terminal:
    def __init__(self, *words, columns=160, rows=40):
        self._master, self._slave = os.openpty()
        self.resize(columns, rows)
        self._first_modes = termios.tcgetattr(self._slave)
        self._received = b""
        self._seen = 0
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        command = [*_LAUNCHER, *map(str, words)]
        self.process = subprocess.Popen(command, env=client_environment(), **ends)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)  # pytest shows it if the test failed
        os.close(self._master)
        os.close(self._slave)

    @property
    def output(self):
        while select.select([self._master], [], [], 0)[0]:
            self._received += os.read(self._master, 1 << 16)
        return self._received.decode(errors="replace")

    @property
    def modes_are_as_before(self):
        return termios.tcgetattr(self._slave) == self._first_modes

    def resize(self, columns, rows):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        """Waits for it to appear after what was last expected."""
        wait_until(lambda: text in self.output[self._seen :], repr(text), PATIENCE / 2)
        self._seen = self.output.index(text, self._seen) + len(text)

    def frame(self, condition):
        """Waits for the last whole screen to meet the condition, and returns its text."""

        def look():
            frames = self.output.split("\x1b[H")[1:-1]
            return frames and condition(text := _ESCAPES.sub("", frames[-1])) and text

        return wait_until(look, "a screen", PATIENCE / 2)

    def finish(self):
        wait_until(lambda: self.output and self.process.poll() is not None, "its exit")
        assert "Traceback" not in self.output
        return self.process.returncode
