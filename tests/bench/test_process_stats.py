import subprocess
import sys

import psutil
import pytest

from hostless.bench import process_stats

MIB = 1 << 20
# A parent and its child, which share the two mappings and each burn some CPU time.
FAMILY = """
import mmap, os, sys, time
from pathlib import Path

Path("/proc/self/comm").write_text("odd) name (")
regions = []
for name, resident_mib in (("hostless-weights", 8), ("hostless-kv", 4)):
    file = os.memfd_create(name)
    os.ftruncate(file, 64 << 20)
    regions.append((mmap.mmap(file, 64 << 20), resident_mib << 20))
is_parent = os.fork()
for region, size in regions:
    region[:size] = bytes(size)
while time.process_time() < 0.1:
    pass
os.write(1, b"ready\\n")
sys.stdin.read()
if is_parent:
    os.wait()
"""


@pytest.fixture(scope="module")
def family():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FAMILY], **pipes) as process:
        assert process.stdout.read(12) == b"ready\n" * 2
        parent = psutil.Process(process.pid)
        yield [parent, *parent.children()]


def test_the_tree_holds_a_process_and_its_descendants(family):
    assert process_stats.process_tree(family[0].pid) == [process.pid for process in family]


def test_shared_mappings_count_once_and_only_where_resident(family):
    memory = process_stats.memory(family[0].pid)
    assert (memory.weights, memory.kv) == (8 * MIB, 4 * MIB)
    total = sum(process.memory_full_info().pss for process in family)
    assert memory.total == pytest.approx(total, rel=0.1)


def test_cpu_time_covers_the_whole_tree(family):
    total = sum(sum(process.cpu_times()[:4]) for process in family)
    assert process_stats.cpu_seconds(family[0].pid) == pytest.approx(total, abs=0.03)


def test_no_more_than_the_checkpoint_is_taken_off_for_weights():
    memory = process_stats.Memory(total=1000, weights=500, kv=100)
    assert memory.overhead(tensor_bytes=300) == 600
    assert memory.overhead(tensor_bytes=700) == 400
