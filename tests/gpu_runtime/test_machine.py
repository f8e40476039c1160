"""Reads trees that stand in for /proc and /sys."""

import os

import pytest

from hostless.gpu_runtime.machine import available_memory, usable_cores

V2 = {"proc/self/cgroup": "0::/pod/app"}
V1 = {"proc/self/cgroup": "4:cpuset:/other\n3:cpu,cpuacct:/pod/app\n2:memory:/pod/app\n0::/"}
MACHINE_BYTES = 1000 * 1024


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Sixteen CPUs, two to a core."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    machine = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    1000 kB"} | {
        f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}"
        for n in range(16)
    }

    def write(files):
        for name, text in (machine | files).items():
            path = tmp_path / (
                name if name.startswith(("proc", "sys")) else f"sys/fs/cgroup/{name}"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        return tmp_path

    return write


def v1_quota(quota, group="cpu/pod/app"):
    return V1 | {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        (V2 | {"pod/app/cpu.max": "max 100000"}, 8),
        (V2 | {"pod/app/cpu.max": "250000 100000"}, 2),
        (V2 | {"pod/app/cpu.max": "10000 100000"}, 1),
        (V2 | {"pod/app/cpu.max": "600000 100000", "pod/cpu.max": "150000 50000"}, 3),
        ({"proc/self/cgroup": "0::/", "cpu.max": "400000 100000"}, 4),
        (v1_quota(-1), 8),
        (v1_quota(300000), 3),
        (v1_quota(200000, "cpu"), 2),  # a container sees its own group at the top
    ],
)
def test_threads_are_physical_cores_within_the_quota(root, files, cores):
    assert usable_cores(root(files)) == cores


def test_threads_follow_the_affinity(root, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 8, 3})
    assert usable_cores(tmp_path) == 3  # with no topology to read
    assert usable_cores(root({})) == 2


@pytest.mark.parametrize(
    ("files", "size"),
    [
        ({}, MACHINE_BYTES),
        (V2 | {"pod/app/memory.max": "max", "pod/app/memory.current": 5}, MACHINE_BYTES),
        (V2 | {"pod/memory.max": 900, "pod/memory.current": 200}, 700),
        (V2 | {"pod/memory.max": 900, "pod/memory.current": 950}, 0),
        (
            V2
            | {"pod/memory.max": 900, "pod/memory.current": 800}
            | {"pod/memory.stat": "anon 300\nshmem 50\ninactive_file 400\nactive_file 50"},
            550,
        ),
        (
            V1
            | {"memory/pod/memory.limit_in_bytes": 900, "memory/pod/memory.usage_in_bytes": 800}
            | {"memory/pod/memory.stat": "inactive_file 1\ntotal_inactive_file 300"},
            400,
        ),
        (
            V1 | {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.usage_in_bytes": 1},
            MACHINE_BYTES,
        ),
    ],
)
def test_memory_is_the_least_headroom_and_page_cache_counts_as_free(root, files, size):
    assert available_memory(root(files)) == size
