"""The memory and CPU time of a process and its descendants, from /proc."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PROC = Path("/proc")
WEIGHTS_MAPPING = b"/memfd:hostless-weights"
KV_MAPPING = b"/memfd:hostless-kv"
# Positions in /proc/PID/stat, counted from the field after the command's name.
_STATE, _PARENT = 0, 1
_OWN_AND_REAPED_CHILDREN_TICKS = slice(11, 15)
_USER_NICE_SYSTEM_TICKS = slice(1, 4)  # in a row of /proc/stat


@dataclass(frozen=True)
class Memory:
    """Proportional set sizes in bytes: a page that is shared counts once across its users."""

    total: int
    weights: int
    kv: int

    def overhead(self, tensor_bytes: int) -> int:
        """Weights that take more room than in the checkpoint count as overhead."""
        return self.total - min(self.weights, tensor_bytes) - self.kv


def process_tree(root: int) -> list[int]:
    children = defaultdict(list)
    for pid in map(int, filter(str.isdecimal, os.listdir(PROC))):
        with suppress(OSError):  # it has just exited, or is hidden from this user
            children[int(_stat(pid)[_PARENT])].append(pid)
    tree = [root]
    for pid in tree:
        tree.extend(children[pid])
    return tree


def cpu_seconds(root: int) -> float:
    ticks = 0
    for pid in process_tree(root):
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, _stat(pid)[_OWN_AND_REAPED_CHILDREN_TICKS]))
    return ticks / os.sysconf("SC_CLK_TCK")


def others_cpu_seconds(cpus: Collection[int]) -> float:
    """A clock of the time that all but this process and its descendants take on those CPUs."""
    rows = map(str.split, (PROC / "stat").read_text().splitlines())
    names = {f"cpu{cpu}" for cpu in cpus}
    ticks = sum(sum(map(int, row[_USER_NICE_SYSTEM_TICKS])) for row in rows if row[0] in names)
    return ticks / os.sysconf("SC_CLK_TCK") - cpu_seconds(os.getpid())


def threads(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(PROC / str(pid) / "task")]


def is_runnable(pid: int) -> bool:
    return _stat(pid)[_STATE] == b"R"


def is_stopped(pid: int) -> bool:
    """Whether every one of its threads is."""
    return all(_stat(thread)[_STATE] == b"T" for thread in threads(pid))


def memory(root: int) -> Memory:
    sizes = Counter[bytes]()
    for pid in process_tree(root):
        with suppress(FileNotFoundError, ProcessLookupError):
            sizes += _pss_by_mapping(pid)
    return Memory(sizes.total(), sizes[WEIGHTS_MAPPING], sizes[KV_MAPPING])


def _pss_by_mapping(pid: int) -> Counter[bytes]:
    sizes = Counter[bytes]()
    mapping = b""
    for line in (PROC / str(pid) / "smaps").read_bytes().split(b"\n")[:-1]:
        fields = line.split()
        if not fields[0].endswith(b":"):
            mapping = fields[5] if len(fields) > 5 else b""
        elif fields[0] == b"Pss:":
            sizes[mapping] += int(fields[1]) * 1024
    return sizes


def _stat(pid: int) -> list[bytes]:
    # The command's name may itself hold spaces and parentheses.
    return (PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
