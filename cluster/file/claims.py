"""Who has which port, GPU and path of a machine."""

from collections import defaultdict
from itertools import count

from .problems import Problems
from .spec import Group

LAST_PORT = 65535


class Claims:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._owners: dict[str, dict[str, tuple[Group, str]]] = defaultdict(dict)
        self._reported: set[tuple[int, str]] = set()

    def take(self, machine: str, thing: str, group: Group, key: str, remedy: str) -> None:
        """`key` is the one that gives the thing, or that would if it were not left to default."""
        owners = self._owners[machine]
        if thing not in owners:
            owners[thing] = group, key
            return
        other, other_key = owners[thing]
        if other is group and other_key == key:
            cause = f"Several {group.kind}s of this group would use {thing} on {machine}"
        else:
            cause = (
                f"This {group.kind} uses {thing} on {machine}{_by_default(group, key)}, and so "
                f"does the {other.kind} on line {other.line_of(other_key)}"
                f"{_by_default(other, other_key)}"
            )
        self._refuse(group, key, f"{cause}; {remedy}.")

    def take_port(self, machine: str, port: int, group: Group, key: str) -> int:
        if port > LAST_PORT:
            self._refuse(group, key, f"This group's ports run past {LAST_PORT}; lower `{key}`.")
        remedy = f"give it another `{key}`"
        if group.gpus[1:] or self._owners[machine].get(f"port {port}", (group,))[0].gpus[1:]:
            remedy += ", minding that each GPU's engine takes the next one"
        self.take(machine, f"port {port}", group, key, remedy)
        return port

    def take_free_port(self, machine: str, first: int, group: Group) -> int:
        port = next(port for port in count(first) if f"port {port}" not in self._owners[machine])
        return self.take_port(machine, port, group, "port")

    def _refuse(self, group: Group, key: str, message: str) -> None:
        """Once for each key, however many machines and GPUs it is about."""
        if (group.line, key) not in self._reported:
            self._reported.add((group.line, key))
            self._problems.add(group.line_of(key), message)


def _by_default(group: Group, key: str) -> str:
    return "" if key in group.key_lines else " by default"
