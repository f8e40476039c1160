"""Named rows of numbers, in memory that one process writes and any may read.

A directory of keys comes first, then the numbers in the same order. Rows are only ever added.
An entry counts once its checksum is right, so neither a reader nor a writer's death needs a lock.
"""

import json
import logging
import operator
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import TypeAlias

log = logging.getLogger(__name__)

Key = tuple[str, ...]  # a metric's name, then the values of its labels
Row: TypeAlias = "memoryview[float]"
Totals = dict[Key, list[float]]

_ENTRY = struct.Struct("<IHH")  # a checksum of the rest, the key's bytes, the row's numbers
_CHECKSUM_BYTES = 4
_NUMBER_BYTES = 8


class Ledger:
    """The writer's side. It carries on from whatever an earlier writer left in `memory`."""

    def __init__(self, memory: memoryview) -> None:
        self._directory, self._numbers = _split(memory)
        self._rows: dict[Key, Row] = {}
        self._directory_end = self._numbers_end = 0
        self._overflowed = False
        for key, row, self._directory_end in _entries(memory):
            self._rows[key] = row
            self._numbers_end += len(row)

    def row(self, key: Key, width: int = 1) -> Row:
        """A new one holds zeros."""
        if key not in self._rows:
            self._rows[key] = self._add(key, width)
        return self._rows[key]

    def _add(self, key: Key, width: int) -> Row:
        name = json.dumps(key, separators=(",", ":")).encode()
        checked = _ENTRY.pack(0, len(name), width)[_CHECKSUM_BYTES:] + name
        entry = zlib.crc32(checked).to_bytes(_CHECKSUM_BYTES, "little") + checked
        directory_end, numbers_end = self._directory_end + len(entry), self._numbers_end + width
        if directory_end > len(self._directory) or numbers_end > len(self._numbers):
            if not self._overflowed:
                log.warning("The metrics' memory is full: new series, from %s, are left out.", key)
            self._overflowed = True
            return memoryview(bytearray(width * _NUMBER_BYTES)).cast("d")
        self._directory[self._directory_end : directory_end] = entry
        self._directory_end, self._numbers_end = directory_end, numbers_end
        return self._numbers[numbers_end - width : numbers_end]


def totals(memories: Iterable[memoryview]) -> Totals:
    """Each key's rows, added up over several ledgers."""
    summed: Totals = {}
    for memory in memories:
        for key, row, _ in _entries(memory):
            before = summed.get(key)
            summed[key] = list(map(operator.add, before, row) if before else row)
    return summed


def _split(memory: memoryview) -> tuple[memoryview, Row]:
    quarter = len(memory) // 4
    return memory[:quarter], memory[quarter:].cast("d")


def _entries(memory: memoryview) -> Iterator[tuple[Key, Row, int]]:
    """With each, where its entry ends in the directory."""
    directory, numbers = _split(memory)
    at = first = 0
    while at + _ENTRY.size <= len(directory):
        _, name_bytes, _ = _ENTRY.unpack_from(directory, at)
        entry = bytes(directory[at : at + _ENTRY.size + name_bytes])  # it may be changing
        checksum, _, width = _ENTRY.unpack_from(entry)
        if checksum != zlib.crc32(entry[_CHECKSUM_BYTES:]):
            return
        at += len(entry)
        yield tuple(json.loads(entry[_ENTRY.size :])), numbers[first : first + width], at
        first += width
