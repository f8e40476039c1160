from contextlib import closing
from pathlib import Path

from hostless._native import lib
from hostless.nic.memory_file import MemoryFile


def reserved_ranges():
    return Path("/proc/self/maps").read_text().count(" ---p ")


def test_a_mapping_that_is_not_whole_pages_leaves_nothing_behind():
    with closing(MemoryFile("test", 5000)) as file:
        before = reserved_ranges()
        mappings = [lib.hl_map_aligned(file.fd, file.size) for _ in range(50)]
        added = reserved_ranges() - before
        for mapping in mappings:
            lib.hl_unmap(mapping, file.size)
    assert added < 10  # another thread may map something meanwhile
