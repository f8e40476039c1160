"""The records of a store's index, at format 1. docs/pool.md describes them."""

import struct
from typing import Any, NamedTuple

import numpy as np

WORDS = 5  # the name's two, the block's digest, its stamp, and a check of those four
RECORD_BYTES = 8 * WORDS
BLANK = bytes(RECORD_BYTES)
SURVIVOR = np.dtype([("name", "<u8", 2), ("stamp", "<u8"), ("place", "<u8")])  # HlSurvivor

_RECORD = struct.Struct(f"<{WORDS}Q")
_MULTIPLIER = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1


class Record(NamedTuple):
    name: bytes
    digest: int
    stamp: int

    def pack(self, place: int) -> bytes:
        words = (*struct.unpack("<2Q", self.name), self.digest, self.stamp)
        return _RECORD.pack(*words, _check(place, words))


def unpack(data: bytes, place: int) -> Record | None:
    """None if it is blank, short or damaged."""
    if len(data) != RECORD_BYTES:
        return None
    *words, check = _RECORD.unpack(data)
    return Record(data[:16], words[2], words[3]) if check == _check(place, words) else None


def scan(data: bytes, first_place: int) -> tuple[Any, int]:
    """The sound records of a run, as an array of SURVIVOR, and how many others are not blank."""
    count = len(data) // RECORD_BYTES
    words = np.frombuffer(data, "<u8", count * WORDS).reshape(count, WORDS)
    places = np.arange(first_place, first_place + count, dtype=np.uint64)
    sound = words[:, -1] == _check(places, words.T[:-1])
    survivors = np.empty(np.count_nonzero(sound), SURVIVOR)
    survivors["name"], survivors["stamp"] = words[sound, :2], words[sound, 3]
    survivors["place"] = places[sound]
    return survivors, int(np.count_nonzero(words[~sound].any(axis=1)))


def _check(place: Any, words: Any) -> Any:
    """For numbers and arrays alike. Each step is one-to-one, so one wrong word always shows."""
    check = place + 1
    for word in words:
        check = ((check ^ word) * _MULTIPLIER) & _MASK
        check ^= check >> 32
    return check
