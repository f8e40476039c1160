"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def usable_cores(root: Path = ROOT) -> int:
    """Physical cores within the affinity mask, and no more than the cgroup's quota pays for."""
    topology = root / "sys/devices/system/cpu"
    cores = {
        _read(topology / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        for cpu in os.sched_getaffinity(0)
    }
    # Rounded down: threads that outrun a quota are all frozen until its next period.
    return max(1, math.floor(min([len(cores), *_cpu_quotas(root)])))


def available_memory(root: Path = ROOT) -> int:
    """Bytes that can be taken without swapping or meeting a cgroup's limit."""
    machine = _field(root / "proc/meminfo", "MemAvailable:") * 1024
    return max(0, min([machine, *_memory_headrooms(root)]))


def _cpu_quotas(root: Path) -> Iterator[float]:
    for group in _cgroups(root, "cpu"):
        words = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdigit() for word in words):
            yield int(words[0]) / int(words[1])


def _memory_headrooms(root: Path) -> Iterator[int]:
    for group in _cgroups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
        if limit.isdigit() and used.isdigit():
            stat = group / "memory.stat"
            page_cache = sum(
                _field(stat, f"total_{name}") or _field(stat, name)
                for name in ("inactive_file", "active_file")
            )
            yield int(limit) - int(used) + page_cache


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's groups and their ancestors, in version 1 or 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / level for level in (group, *group.parents))


def _field(path: Path, name: str) -> int:
    rows = (line.split() for line in _read(path).splitlines())
    return next((int(row[1]) for row in rows if row[0] == name), 0)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
