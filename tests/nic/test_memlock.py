import subprocess
import sys

import pytest

from hostless.errors import HostlessError
from hostless.nic import memlock
from hostless.nic.memlock import is_exempt

# In a process of its own, because a hard limit cannot be raised again.
CHECK = """
import os, resource, sys
from hostless.errors import HostlessError
from hostless.nic.memlock import check_memlock

resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 65536))
if os.getuid() == 0:
    os.setuid(65534)  # drops CAP_IPC_LOCK
try:
    check_memlock(int(sys.argv[1]))
    print(*resource.getrlimit(resource.RLIMIT_MEMLOCK))
except HostlessError as error:
    print(error)
"""


def check(needed):
    return subprocess.check_output([sys.executable, "-c", CHECK, str(needed)], text=True)


def test_the_soft_limit_is_raised_to_the_hard_one():
    assert check(65536) == "65536 65536\n"


def test_a_low_limit_gives_the_bytes_needed_the_limit_and_the_line_that_raises_it():
    (line,) = check(65537).splitlines()
    for words in ("65,537 bytes", "limit is 65,536", "`* - memlock unlimited`", "limits.conf"):
        assert words in line


@pytest.mark.parametrize(
    ("capabilities", "uid_map", "exempt"),
    [
        ("0000000000004000", "  0  0 4294967295\n", True),
        ("0000000000004000", None, True),
        ("00000000a80425fb", "  0  0 4294967295\n", False),  # Docker's default
        ("000001ffffffffff", "  0  1000  1\n  1  100000  65536\n", False),  # a rootless container
    ],
)
def test_cap_ipc_lock_counts_only_in_the_initial_user_namespace(
    tmp_path, capabilities, uid_map, exempt
):
    (tmp_path / "status").write_text(f"CapPrm:\t000001ffffffffff\nCapEff:\t{capabilities}\n")
    if uid_map:
        (tmp_path / "uid_map").write_text(uid_map)
    assert is_exempt(tmp_path) is exempt


def test_what_is_pinned_already_counts_against_the_limit(tmp_path, monkeypatch):
    (tmp_path / "status").write_text("VmLck:\t       8 kB\nVmPin:\t      60 kB\n")
    monkeypatch.setattr(memlock.pinned_bytes, "__defaults__", (tmp_path,))
    monkeypatch.setattr(memlock, "lockable_bytes", lambda: 65536)
    memlock.check_room_to_pin(4096)
    with pytest.raises(HostlessError, match="65,537 bytes"):
        memlock.check_room_to_pin(4097)
