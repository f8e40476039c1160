import json
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import xxhash

from hostless.kvfabric.pool import store as store_module
from hostless.kvfabric.pool.index import RECORD_BYTES
from hostless.kvfabric.pool.store import Store
from support.pools import BLOCK_BYTES, contents, name, put, reopened

# Written by the first release. It is never made again: later ones must keep opening it.
FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_1_BLOCKS = {3: name("tail"), 1: name("middle"), 0: name("head")}


@pytest.fixture
def path(tmp_path):
    """A store of four blocks."""
    store = Store(tmp_path / "store", BLOCK_BYTES)
    for place in range(4):
        put(store, place, name(place), stamp=place + 1)
    store.close()
    return store.path


def all_but(*places):
    return {place: name(place) for place in range(4) if place not in places}


def test_a_store_of_format_1_opens_with_its_order_of_use(tmp_path):
    _, served = reopened(shutil.copytree(FORMAT_1, tmp_path / "store"), 8)
    assert list(served.items()) == list(FORMAT_1_BLOCKS.items())


def test_the_files_are_as_the_docs_describe_them(path):
    assert json.loads((path / "store.json").read_text()) == {"format": 1, "block_bytes": 256}
    records = struct.iter_unpack("<5Q", (path / "index").read_bytes())
    assert (path / "blocks").read_bytes() == b"".join(contents(name(i)) for i in range(4))
    for place, (*words, check) in zip(range(4), records, strict=True):
        digest = xxhash.xxh3_64_intdigest(name(place) + contents(name(place)))
        assert words == [*struct.unpack("<2Q", name(place)), digest, place + 1]
        expected = place + 1
        for word in words:
            expected = (expected ^ word) * 0x9E3779B97F4A7C15 % 2**64
            expected ^= expected >> 32
        assert check == expected


@pytest.mark.parametrize("seed", range(5))
def test_writes_restamps_restarts_and_new_sizes_keep_what_a_dictionary_would(tmp_path, seed):
    rng, places, kept = random.Random(seed), 16, {}
    store = Store(tmp_path / "store", BLOCK_BYTES)
    for stamp in range(1, 300):
        place, action = rng.randrange(places), rng.random()
        if action < 0.7:
            put(store, place, name(stamp), stamp)
            kept.pop(place, None)
            kept[place] = name(stamp)
        elif action < 0.9:
            store.restamp(place, kept.get(place, name("absent")), stamp)
            if place in kept:
                kept[place] = kept.pop(place)
        else:
            store.close()
            places = rng.randrange(4, 24)
            kept = {place: held for place, held in kept.items() if place < places}
            offered, served = reopened(store.path, places)
            assert list(offered.items()) == list(served.items()) == list(kept.items())
            assert (store.path / "blocks").stat().st_size <= places * BLOCK_BYTES
            store.load(places)
    store.close()


def test_any_flipped_bit_of_a_record_loses_that_block_alone(path):
    sound = (path / "index").read_bytes()
    for bit in range(8 * RECORD_BYTES):
        damaged = bytearray(sound)
        damaged[RECORD_BYTES + bit // 8] ^= 1 << bit % 8
        (path / "index").write_bytes(damaged)
        assert reopened(path, 4) == (all_but(1), all_but(1))


@pytest.mark.parametrize("offset", [0, 100, BLOCK_BYTES - 1])
def test_a_damaged_block_is_a_miss_and_is_not_offered_again(path, offset):
    damaged = bytearray((path / "blocks").read_bytes())
    damaged[2 * BLOCK_BYTES + offset] ^= 1
    (path / "blocks").write_bytes(damaged)
    assert reopened(path, 4) == (all_but(), all_but(2))
    assert reopened(path, 4) == (all_but(2), all_but(2))


def test_a_block_is_not_served_under_another_name(path):
    store = Store(path, BLOCK_BYTES)
    store.load(4)
    assert not store.read(0, name(1), memoryview(bytearray(BLOCK_BYTES)))
    store.close()


@pytest.mark.parametrize(("file", "size"), [("index", RECORD_BYTES), ("blocks", BLOCK_BYTES)])
def test_a_truncated_or_missing_file_loses_what_was_cut_off(path, file, size):
    os.truncate(path / file, 3 * size - 1)
    assert reopened(path, 4) == (all_but(2, 3), all_but(2, 3))
    (path / file).unlink()
    assert reopened(path, 4) == ({}, {})


@pytest.mark.parametrize("text", [b"", b"\xff\xfe", b"[]", b'{"format": "x"}'])
def test_a_damaged_description_loses_nothing_and_is_mended(path, text):
    (path / "store.json").write_bytes(text)
    store = Store(path, BLOCK_BYTES)
    put(store, 0, name(0))
    store.close()
    assert reopened(path, 4)[1] == all_but()
    assert store_module.format_of(path) == 1


def test_a_restart_reads_the_index_alone(path, monkeypatch):
    read, pread = [], os.pread
    monkeypatch.setattr(os, "preadv", None)
    monkeypatch.setattr(os, "pread", lambda *args: read.append(pread(*args)) or read[-1])
    store = Store(path, BLOCK_BYTES)
    assert len(store.load(4)) == 4
    store.close()
    assert b"".join(read) == (path / "index").read_bytes()


def test_its_files_are_private_even_if_they_were_opened_up(path):
    def modes():
        return [file.stat().st_mode & 0o777 for file in (path, path / "index", path / "blocks")]

    assert modes() == [0o700, 0o600, 0o600]
    assert (path / "store.json").stat().st_mode & 0o777 == 0o600
    subprocess.run(["chmod", "-R", "a+rX", path], check=True)
    reopened(path, 4)
    assert modes() == [0o700, 0o600, 0o600]


def test_a_link_in_its_place_does_not_lead_it_to_another_file(path, tmp_path):
    (precious := tmp_path / "precious").write_bytes(bytes(10_000))
    (path / "blocks").unlink()
    (path / "blocks").symlink_to(precious)
    store = Store(path, BLOCK_BYTES)
    assert len(store.load(4)) == 0
    with pytest.raises(OSError, match="symbolic"):
        put(store, 0, name(0))
    assert precious.read_bytes() == bytes(10_000)


def test_a_write_that_stops_after_any_byte_leaves_no_block_that_is_offered_and_wrong(
    path, monkeypatch
):
    pwrite = os.pwrite
    for allowed in range(2 * RECORD_BYTES + BLOCK_BYTES):
        store = Store(path, BLOCK_BYTES)
        put(store, 1, name(1))
        left = [allowed]

        def short(fd, data, offset, left=left):
            written = pwrite(fd, data[: left[0]], offset)
            left[0] -= written
            return written

        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", short)
            with pytest.raises(OSError, match="No space"):
                put(store, 1, name("new"))
        store.close()
        expected = all_but(1) if allowed else all_but()
        assert reopened(path, 4) == (expected, expected)


WRITER = """
import itertools, os, sys
from pathlib import Path
from hostless.kvfabric.pool.store import Store
from support.pools import contents, name

blocks = [(name(i), memoryview(contents(name(i), 2**17))) for i in range(13)]
while input():
    if writer := os.fork():
        os.waitpid(writer, 0)
        print("dead", flush=True)
        continue
    store = Store(Path(sys.argv[1]), 2**17)
    for stamp, (label, data) in enumerate(itertools.cycle(blocks)):
        store.write(stamp % 8, label, stamp, data)
        if stamp == 8:
            print(os.getpid(), flush=True)
"""


@pytest.mark.slow
def test_kill_9_during_writes_loses_at_most_the_block_being_written(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-P", "-c", WRITER, tmp_path / "store"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as parent:
        for _ in range(20):
            print("go", file=parent.stdin, flush=True)
            os.kill(int(parent.stdout.readline()), signal.SIGKILL)
            assert parent.stdout.readline() == "dead\n"
            offered, served = reopened(tmp_path / "store", 8, 2**17)
            assert offered == served
            assert len(served) >= 7
        print(file=parent.stdin, flush=True)
