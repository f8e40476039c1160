import pytest

from hostless.cluster.node import logs, messages
from hostless.cluster.node.logs import Log, read, tail

SECRET = "0123456789abcdef"


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path, "engine-0")
    yield log
    log.close()


def numbered(log, numbers):
    for number in numbers:
        log.feed(b"line %04d\n" % number)
    return [f"line {number:04d}" for number in numbers]


def test_a_log_is_bounded_and_its_tail_spans_both_files(log, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 100)
    lines = numbered(log, range(1003))
    assert sorted(path.stat().st_size for path in tmp_path.iterdir()) == [30, 100]
    assert tail(log.path, 8) == lines[-8:]
    assert tail(log.path, 0) == []


def test_a_follower_misses_nothing_at_a_rotation_and_finds_new_logs(log, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 100)
    monkeypatch.setattr(logs, "FOLLOW_SECONDS", 0)
    numbered(log, range(7))
    chunks = read(tmp_path, (), 1, follow=True)
    assert next(chunks).lines == ("line 0006",)
    later = numbered(log, range(7, 15))
    assert list(next(chunks).lines) == later
    (tmp_path / "pool-0.log").write_text("a\nb\nhalf")
    assert next(chunks) == messages.LogLines("pool-0", ("a", "b"))


@pytest.mark.parametrize("before", [0, logs.LONGEST_LINE - 5, 2 * logs.LONGEST_LINE - 5])
def test_a_secret_is_hidden_wherever_it_is_cut(log, before):
    log.hide([SECRET, "a"])
    log.feed(b"a" * before)
    for byte in f"{SECRET}\n".encode():
        log.feed(bytes([byte]))
    assert "".join(tail(log.path, 9)) == "a" * before + "[secret]"


def test_any_bytes_come_back_in_messages_that_fit(log, tmp_path):
    log.feed(b"10%\r20%\r\xff" + b"\x01" * 2**19 + b"\n")
    chunks = list(read(tmp_path, (), 1000, follow=False))
    assert all(len(messages.encode(chunk)) < messages.LONGEST_LINE for chunk in chunks)
    lines = [line for chunk in chunks for line in chunk.lines]
    assert lines[:2] == ["10%", "20%"]
    assert "".join(lines[2:]) == "\\xff" + "\x01" * 2**19


@pytest.mark.parametrize(
    ("wanted", "found"),
    [(("engine",), ["engine-1", "engine-10"]), (("engine-1", "etcd"), ["engine-1", "etcd"])],
)
def test_roles_are_picked_by_name_or_kind(tmp_path, wanted, found):
    for role in ("engine-1", "engine-10", "etcd", "keeper"):
        (tmp_path / f"{role}.log").write_text("a line\n")
    assert [chunk.role for chunk in read(tmp_path, wanted, 1, follow=False)] == found


def test_a_full_disk_loses_only_the_log(log):
    log.path.symlink_to("/dev/full")
    assert log.feed(b"Engine ready\n") == [b"Engine ready"]
