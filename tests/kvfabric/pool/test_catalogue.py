import random
from contextlib import closing

import numpy as np
import pytest

from hostless._native import ffi, lib
from hostless.kvfabric.pool.catalogue import DISK, MEMORY, Catalogue
from hostless.kvfabric.pool.index import SURVIVOR
from support.pools import chain, name


class Reader:
    """Knows only what the two regions show."""

    def __init__(self, catalogue):
        layout = lib.hl_directory_layout(catalogue.blocks, catalogue.entries)
        directory = catalogue.directory.map()
        self.sequences = np.frombuffer(directory, "u8", catalogue.entries, layout.sequences)
        self._names = np.frombuffer(directory, "V16", catalogue.entries, layout.names)
        self._ways = np.frombuffer(directory, "u8", layout.buckets * 8, layout.ways)
        self.region = ffi.from_buffer("HlStatusRegion *", catalogue.status_region.map())
        self._tail, self._logged = 0, set()

    def entries(self):
        return {int(e): self._names[e].tobytes() for e in np.flatnonzero(self.sequences % 2 == 0)}

    def hinted(self):
        return {int(way) % 2**32 - 1 for way in self._ways if way}

    def logged(self):
        for at in range(self._tail, self.region.status.block_log_head):
            entry = self.region.block_log[at % lib.HL_BLOCK_LOG_ENTRIES]
            changed = bytes(ffi.buffer(ffi.addressof(entry, "name")))
            assert (changed in self._logged) == (entry.change == lib.HL_BLOCK_REMOVED)
            self._logged ^= {changed}
        self._tail = self.region.status.block_log_head
        return self._logged


@pytest.mark.parametrize("seed", range(4))
def test_it_evicts_the_least_recently_used_and_readers_see_just_what_it_holds(seed):
    rng, names = random.Random(seed), chain("any", 30)
    entries, used, pinned = {}, {}, set()  # entry to name; (tier, name) to time; entries
    with closing(Catalogue(6, 10)) as catalogue:
        reader = Reader(catalogue)
        for now in range(600):
            one, tier, action = rng.choice(names), rng.choice([MEMORY, DISK]), rng.random()
            own = {e: n for e, n in entries.items() if (e >= 6) == tier}
            entry = catalogue.find(tier, one)
            assert entry == next((e for e, n in own.items() if n == one), None)
            if entry is None:
                before = reader.sequences.copy()
                taken = catalogue.take(tier, 1)
                if len(own) == (10 if tier else 6):
                    assert (
                        taken == sorted(own.keys() - pinned, key=lambda e: used[tier, own[e]])[:1]
                    )
                for entry in taken:
                    assert reader.sequences[entry] % 2 == 1
                    if entry in own:
                        del used[tier, entries[entry]]
                    catalogue.publish(entry, one)
                    assert reader.sequences[entry] > before[entry]
                    entries[entry], used[tier, one] = one, used.get((MEMORY, one), now)
            elif entry in pinned:
                catalogue.unpin(entry)
                pinned.remove(entry)
            elif action < 0.2:
                catalogue.pin(entry)
                pinned.add(entry)
            elif action < 0.3:
                catalogue.drop(entry)
                del entries[entry], used[tier, one]
            else:
                catalogue.use([one])
                used |= {key: now for key in used if key[1] == one}
            catalogue.report()
            assert reader.entries() == entries
            assert reader.hinted() == {entry for entry in entries if entry < 6}
            assert reader.logged() == set(entries.values())
            assert reader.region.status.cached_blocks == len(reader.logged())


def test_a_second_copy_in_one_tier_is_given_back():
    with closing(Catalogue(2, 0)) as catalogue:
        first, second = catalogue.take(MEMORY, 2)
        catalogue.publish(first, name(0))
        catalogue.publish(second, name(0))
        assert catalogue.take(MEMORY, 1) == [second]
        assert catalogue.find(MEMORY, name(0)) == first


def test_it_starts_from_a_million_survivors_in_their_order():
    count, rng = 2**20, np.random.default_rng(0)
    survivors = np.empty(count, SURVIVOR)
    survivors["name"] = rng.integers(0, 2**64, (count, 2), np.uint64)
    survivors["name"][-1] = survivors["name"][-2]
    survivors["stamp"], survivors["place"] = np.arange(count) * 3, rng.permutation(count)
    with closing(Catalogue(4, count, survivors)) as catalogue:
        assert catalogue.status.cached_blocks == count - 1
        assert catalogue.find(DISK, survivors["name"][77].tobytes()) == 4 + survivors["place"][77]
        oldest_and_twin = 4 + survivors["place"][[0, 1, -1]]
        assert sorted(catalogue.take(DISK, 3)) == sorted(oldest_and_twin)
        catalogue.publish(block := catalogue.take(MEMORY, 1)[0], name("new"))
        assert catalogue.stamp(block) > survivors["stamp"][-1]
    assert lib.hl_catalogue_bytes(4, count) < 40 * count
