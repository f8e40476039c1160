from contextlib import closing

import msgspec
import pytest

from hostless.errors import HostlessError
from hostless.kvfabric.pool.folder import Folder
from hostless.nic.cluster_key import ClusterKey
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from support.links import KEY
from support.pools import BLOCK_BYTES, name, put

MODEL = Fingerprint(**{field: field for field in IDENTITY_FIELDS})


def fill(path, key=KEY, model=MODEL, block_bytes=BLOCK_BYTES):
    with closing(Folder(path)) as folder, closing(folder.store(key, model, block_bytes)) as store:
        survivors = store.load(4)
        put(store, 0, name(0))
    return store.path, len(survivors)


def snapshot(path):
    files = [path, *path.rglob("*")]
    return {file: (file.stat().st_ctime_ns, file.is_file() and file.read_bytes()) for file in files}


def test_a_store_keeps_the_name_that_format_1_gave_it(tmp_path):
    store, _ = fill(tmp_path / "made" / "on demand")
    assert store.name == "kv-8c2ca4485813fef72bb901547b96657b"
    assert fill(store.parent) == (store, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"key": ClusterKey("another key")},
        {"model": msgspec.structs.replace(MODEL, weights="tuned")},
        {"block_bytes": 2 * BLOCK_BYTES},
    ],
)
def test_other_stores_and_foreign_files_are_left_whole(tmp_path, caplog, change):
    first, _ = fill(tmp_path)
    (tmp_path / "index").write_text("the user's own")
    (first / "notes").write_text("the user's own")
    before = snapshot(first)
    second, survivors = fill(tmp_path, **change)
    assert (second != first, survivors, snapshot(first)) == (True, 0, before)
    assert f"{first} holds" in caplog.text
    assert "does not count against --disk-size" in caplog.text
    assert fill(tmp_path) == (first, 1)
    assert (tmp_path / "index").read_text() == (first / "notes").read_text() == "the user's own"


def test_a_newer_format_is_refused_and_untouched(tmp_path):
    store, _ = fill(tmp_path)
    (store / "store.json").write_text('{"format": 2, "more": []}')
    before = snapshot(tmp_path)
    with pytest.raises(HostlessError, match=r"format 2, .* up to 1; upgrade"):
        Folder(tmp_path)
    assert snapshot(tmp_path) == before


def test_one_pool_at_a_time_has_a_folder_under_any_name(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    with closing(Folder(tmp_path / "disk")), pytest.raises(HostlessError, match="Another pool"):
        Folder(tmp_path / "link")
    Folder(tmp_path / "link").close()


@pytest.mark.parametrize("place", ["file", "file/below"])
def test_a_file_is_no_folder(tmp_path, place):
    (tmp_path / "file").touch()
    with pytest.raises(HostlessError, match=r"(?i)not a .*; give --disk a folder"):
        Folder(tmp_path / place)
