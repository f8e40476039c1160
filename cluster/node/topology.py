"""Where a machine's devices and cores lie, as sysfs shows it."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Place:
    bridges: tuple[str, ...] = ()  # from the host bridge down to the device; empty if not on PCI
    numa_node: int | None = None

    def distance(self, other: "Place") -> tuple[bool, bool, int]:
        """Less is nearer. The more bridges two devices share, the sooner their traffic turns."""
        shared = set(self.bridges) & set(other.bridges)
        return not other.bridges, self.numa_node != other.numa_node, -len(shared)


class Topology:
    def __init__(self, root: Path = Path("/")) -> None:
        self._sys = (root / "sys").resolve()

    def of_gpu(self, bus: str) -> Place:
        return self._place(self._sys / "bus/pci/devices" / bus.lower())

    def of_adapter(self, device: str) -> Place:
        return self._place(self._sys / "class/infiniband" / device / "device")

    def numa_nodes(self) -> dict[int, frozenset[int]]:
        """The CPUs of each."""
        folders = (self._sys / "devices/system/node").glob("node[0-9]*")
        return {int(each.name[4:]): _cpu_set(_read(each / "cpulist")) for each in folders}

    def cores(self, allowed: Set[int]) -> list[frozenset[int]]:
        """The allowed CPUs of each physical core, one NUMA node after another."""
        node_of = {cpu: node for node, cpus in self.numa_nodes().items() for cpu in cpus}
        cores = {frozenset((self._siblings(cpu) | {cpu}) & allowed) for cpu in allowed}
        return sorted(cores, key=lambda core: (node_of.get(min(core), 0), min(core)))

    def _siblings(self, cpu: int) -> frozenset[int]:
        folder = self._sys / f"devices/system/cpu/cpu{cpu}/topology"
        return _cpu_set(_read(folder / "thread_siblings_list"))

    def _place(self, link: Path) -> Place:
        device = link.resolve()
        parts = device.parts[len(self._sys.parts) :]
        top = next((i for i, part in enumerate(parts) if part.startswith("pci") and ":" in part), 0)
        if not top:
            return Place()
        node = _read(device / "numa_node")  # -1 where the firmware does not say
        return Place(parts[top:], int(node) if node.isdecimal() else None)


def cpu_list(cpus: Set[int]) -> str:
    """Such as 0-3,8."""
    firsts = sorted(cpu for cpu in cpus if cpu - 1 not in cpus)
    lasts = sorted(cpu for cpu in cpus if cpu + 1 not in cpus)
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _cpu_set(text: str) -> frozenset[int]:
    spans = (span.split("-") for span in text.split(",") if span)
    return frozenset(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
