"""The limit on locked memory, which all memory registered with an RDMA device counts against."""

import re
import resource
from contextlib import suppress
from pathlib import Path

from ..errors import HostlessError

THIS_PROCESS = Path("/proc/self")
CAP_IPC_LOCK = 14
WHOLE_UID_MAP = ["0", "0", str(2**32 - 1)]

REMEDY = (
    "add the line `* - memlock unlimited` to /etc/security/limits.conf and log in again "
    "(systemd: LimitMEMLOCK=infinity; Docker: --ulimit memlock=-1)"
)


def check_memlock(needed_bytes: int) -> None:
    limit = lockable_bytes()
    if limit is not None and limit < needed_bytes:
        raise HostlessError(
            f"RDMA needs {needed_bytes:,} bytes of locked memory, and the memlock limit is "
            f"{limit:,}; {REMEDY}."
        )


def check_room_to_pin(more_bytes: int) -> None:
    """Memory that is registered twice counts twice."""
    check_memlock(pinned_bytes() + more_bytes)


def pinned_bytes(process: Path = THIS_PROCESS) -> int:
    with suppress(OSError):
        if found := re.search(rb"^VmPin:\s*(\d+) kB", (process / "status").read_bytes(), re.M):
            return 1024 * int(found[1])
    return 0


def lockable_bytes() -> int | None:
    """None for no limit. It first raises this process's soft limit to the hard one."""
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    with suppress(OSError, ValueError):  # a sandbox may forbid it
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return None if limit == resource.RLIM_INFINITY or is_exempt() else limit


def is_exempt(process: Path = THIS_PROCESS) -> bool:
    """CAP_IPC_LOCK lifts the limit, but not for the root of a rootless container."""
    try:
        effective = re.search(rb"^CapEff:\s*(\w+)", (process / "status").read_bytes(), re.MULTILINE)
        uid_map = process / "uid_map"  # a kernel without user namespaces has none
        initial_namespace = not uid_map.exists() or uid_map.read_text().split() == WHOLE_UID_MAP
    except OSError:
        return False
    return bool(initial_namespace and effective and int(effective[1], 16) >> CAP_IPC_LOCK & 1)
