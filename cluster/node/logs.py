"""Each role's output, in two files of bounded size, and how to read them."""

import os
import re
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from .messages import MOST_LOG_LINES, LogLines

FILE_BYTES = 8 * 2**20
LONGEST_LINE = 8 * 2**10  # a longer one is broken up
CHUNK_BYTES = 128 * 2**10  # of one message, which JSON may make six times as long
SHORTEST_SECRET = 6  # to blot out a shorter one would blot out ordinary words
FOLLOW_SECONDS = 0.2
_LINE_BREAKS = re.compile(rb"[\r\n]+")  # a progress bar has only the first


class Log:
    def __init__(self, folder: Path, role: str) -> None:
        self.path = folder / f"{role}.log"
        self._secrets: list[bytes] = []
        self._unfinished = b""
        self._file: BinaryIO | None = None

    def hide(self, secrets: Iterable[str]) -> None:
        known = {os.fsencode(secret) for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._secrets = sorted(known, key=len, reverse=True)

    def feed(self, output: bytes) -> list[bytes]:
        """Returns the lines that it completes."""
        *lines, rest = _LINE_BREAKS.split(self._without_secrets(self._unfinished + output))
        while len(rest) > 2 * LONGEST_LINE:  # what stays may be the start of a secret
            lines.append(rest[:LONGEST_LINE])
            rest = rest[LONGEST_LINE:]
        self._unfinished = rest
        return self._append(lines)

    def note(self, text: str) -> None:
        """A line of the keeper's, after all that was fed."""
        self.feed(f"\n{text}\n".encode(errors="backslashreplace"))

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None

    def _without_secrets(self, output: bytes) -> bytes:
        for secret in self._secrets:
            output = output.replace(secret, b"[secret]")
        return output

    def _append(self, lines: list[bytes]) -> list[bytes]:
        pieces = (
            line[start : start + LONGEST_LINE] + b"\n"
            for line in lines
            for start in range(0, len(line), LONGEST_LINE)
        )
        try:
            self._write(b"".join(pieces))
        except OSError:  # a full disk must not stop a role
            self.close()
        return lines

    def _write(self, text: bytes) -> None:
        if self._file and self._file.tell() + len(text) > FILE_BYTES:
            self.close()
            self.path.replace(_older(self.path))
        self._file = self._file or self.path.open("ab")
        self._file.write(text)
        self._file.flush()


def tail(path: Path, count: int) -> list[str]:
    reader = _Reader(path)
    try:
        return [_text(line) for line in reader.last(count)]
    finally:
        reader.close()


def read(folder: Path, roles: Container[str], count: int, follow: bool) -> Iterator[LogLines]:
    """`roles` are names, such as engine-0, or kinds. With none it reads every log."""
    readers: dict[str, _Reader] = {}
    count = min(max(count, 0), MOST_LOG_LINES)
    while True:
        for path in sorted(folder.glob("*.log")):
            role = path.stem
            if role in readers:
                yield from _in_chunks(role, readers[role].news())
            elif not roles or role in roles or role.rpartition("-")[0] in roles:
                readers[role] = _Reader(path)
                yield from _in_chunks(role, readers[role].last(count))
        if not follow:
            break
        count = MOST_LOG_LINES  # all of a log that begins from now on is news
        time.sleep(FOLLOW_SECONDS)
    for reader in readers.values():
        reader.close()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = _opened(path)
        self._unfinished = b""

    def last(self, count: int) -> list[bytes]:
        lines = self._rest()
        if len(lines) < count:
            with suppress(OSError):
                lines = _older(self._path).read_bytes().splitlines() + lines
        return lines[-count:] if count else []

    def news(self) -> list[bytes]:
        replaced = self._replaced()  # first, so that the old file is whole when it is read
        lines = self._rest()
        if replaced:
            self.close()
            self._file, self._unfinished = _opened(self._path), b""
            lines += self._rest()
        return lines

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _replaced(self) -> bool:
        try:
            held = self._file and os.fstat(self._file.fileno())
            return not (held and os.path.samestat(held, self._path.stat()))
        except OSError:
            return True

    def _rest(self) -> list[bytes]:
        try:
            more = self._file.read() if self._file else b""
        except OSError:
            more = b""
        *lines, self._unfinished = (self._unfinished + more).split(b"\n")
        return lines


def _opened(path: Path) -> BinaryIO | None:
    try:
        return path.open("rb")
    except OSError:
        return None


def _in_chunks(role: str, lines: list[bytes]) -> Iterator[LogLines]:
    chunk: list[str] = []
    size = 0
    for line in lines:
        chunk.append(_text(line))
        if (size := size + len(line) + 1) >= CHUNK_BYTES:
            yield LogLines(role, tuple(chunk))
            chunk, size = [], 0
    if chunk:
        yield LogLines(role, tuple(chunk))


def _text(line: bytes) -> str:
    return line.decode(errors="backslashreplace")


def _older(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")
