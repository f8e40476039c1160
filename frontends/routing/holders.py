"""Which nodes hold which block names, in bounded memory. It is a hint."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .vectors import Reals

_WAY_BITS = 3
WAYS = 1 << _WAY_BITS
FEWEST_SLOTS = 1 << 16
MOST_SLOTS = 1 << 22  # of 8 bytes, and 8 more for each 64 nodes
SLOTS_PER_NAME = 4
_BIT_BITS = 6
_WORD_BITS = 1 << _BIT_BITS
_TAKEN = np.uint64(1 << 63)


class Holders:
    """A set-associative table from half of a name to a bit for each node.

    A name that finds its bucket full is left out. That costs little: nodes evict tails before
    heads, so the last name that a node is known to hold stands for all those before it.
    """

    def __init__(self) -> None:
        self._keys, self._bits = _table(FEWEST_SLOTS, 1)
        self._entries: dict[int, int] = {}

    @property
    def has_nodes(self) -> bool:
        return bool(self._entries)

    def admit(self, node: int, entries: int) -> None:
        """Makes room for a node, which holds nothing yet."""
        self.forget(node)
        self._entries[node] = entries
        wanted = min(SLOTS_PER_NAME * sum(self._entries.values()), MOST_SLOTS)
        slots = max(1 << (wanted - 1).bit_length(), len(self._keys))
        words = max(node // _WORD_BITS + 1, self._bits.shape[1])
        if (slots, words) != self._bits.shape:
            self._grow(words, slots)

    def forget(self, node: int) -> None:
        if self._entries.pop(node, None) is None:
            return
        if not self._entries:  # spares a lone pool's millions of names the sweep
            self._keys, self._bits = _table(FEWEST_SLOTS, 1)
        else:
            word, bit = _place(node)
            self._clear(node, np.flatnonzero((self._bits[:, word] & bit) != 0))

    def add(self, node: int, names: bytes) -> None:
        word, bit = _place(node)
        keys = _keys_of(names)
        # Of the new keys that claim one slot, one wins. The others try again.
        while len(keys):
            found, slots = self._find(keys)
            self._bits[slots, word] |= bit
            keys = np.delete(keys, found)
            buckets = self._buckets(keys)
            vacant = self._keys.reshape(-1, WAYS)[buckets] == 0
            fits = vacant.any(axis=1)
            keys = keys[fits]
            self._keys[(buckets * WAYS + vacant.argmax(axis=1))[fits]] = keys

    def remove(self, node: int, names: bytes) -> None:
        self._clear(node, self._find(_keys_of(names))[1])

    def depths(self, names: bytes, nodes: int, beyond: int = 0) -> Reals:
        """For each of that many nodes, the length of the chain up to the last name that it holds,
        or 0 if that is not `beyond` so many.
        """
        found, slots = self._find(_keys_of(names, beyond))
        words = self._bits.shape[1]
        depths = np.zeros(max(nodes, words * _WORD_BITS))
        if len(found) and len(self._entries) == 1:  # such as a lone pool, which holds every key
            depths[next(iter(self._entries))] = beyond + 1 + int(found[-1])
        elif len(found):
            bits = _rows(self._bits, slots)
            # Few names are the last of any node: those whose bit the next name lacks.
            bits[:-words] &= ~bits[words:]
            ends = bits.astype(bool).nonzero()[0]
            name, word = np.divmod(ends, words)
            flags = np.unpackbits(bits[ends].view(np.uint8), bitorder="little")
            ones = flags.view(bool).nonzero()[0]
            end = ones >> _BIT_BITS
            holders = (word[end] - end) * _WORD_BITS + ones
            depths[holders] = (found[name] + (beyond + 1.0))[end]  # the last one stands
        return depths[:nodes]

    def _buckets(self, keys: Any) -> Any:
        return keys.view(np.int64) & (len(self._keys) // WAYS - 1)

    def _find(self, keys: Any) -> tuple[Any, Any]:
        """The indexes of the keys that are in the table, and their slots."""
        buckets = self._buckets(keys)
        rows = _rows(self._keys.reshape(-1, WAYS), buckets)
        matches = (rows == keys.repeat(WAYS)).nonzero()[0]
        found = matches >> _WAY_BITS
        return found, (buckets[found] - found) * WAYS + matches

    def _clear(self, node: int, slots: Any) -> None:
        word, bit = _place(node)
        self._bits[slots, word] &= ~bit
        self._keys[slots[~self._bits[slots].any(axis=1)]] = 0

    def _grow(self, words: int, slots: int) -> None:
        """A bucket only splits, so each key can keep its way."""
        old = np.flatnonzero(self._keys != 0)
        keys, bits = self._keys[old], self._bits[old]
        self._keys, self._bits = _table(slots, words)
        new = self._buckets(keys) * WAYS + old % WAYS
        self._keys[new] = keys
        self._bits[new, : bits.shape[1]] = bits


def _table(slots: int, words: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Keys, of which 0 is a vacancy, and their nodes' bits."""
    return np.zeros(slots, np.uint64), np.zeros((slots, words), np.uint64)


def _rows(table: Any, indexes: Any) -> Any:
    """End to end. The indexes are in range, and "clip" spares numpy a pass to check them."""
    return table.take(indexes, axis=0, mode="clip").ravel()


def _keys_of(names: bytes, first: int = 0) -> Any:
    """A name is a keyed hash, so any of its bits will do. One is set, to tell it from vacancy."""
    return np.frombuffer(names, np.uint64)[2 * first :: 2] | _TAKEN


def _place(node: int) -> tuple[int, np.uint64]:
    return node // _WORD_BITS, np.uint64(1 << node % _WORD_BITS)
