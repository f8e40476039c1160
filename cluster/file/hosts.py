"""Decides which machines each group runs on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from ...errors import HostlessError
from .spec import ClusterSpec, Group


@dataclass(frozen=True)
class Wanted:
    """Each number is how many GPUs that machine must show."""

    named: dict[str, int]
    more: tuple[int, ...]  # machines of any name


def machines_wanted(spec: ClusterSpec) -> Wanted:
    named: dict[str, int] = {}
    for group in spec.groups:
        for host in group.hosts:
            named[host] = max(named.get(host, 0), _gpus_needed(group))
    counted = [group for group in spec.groups if not group.hosts]
    more = [_gpus_needed(g) for g in counted if g.kind == "engine" for _ in range(g.count)]
    # The other groups share the engines' machines, as far as those go.
    widest = max((group.count for group in counted), default=0)
    more += [0] * (widest - len(more) - len(_named_for_engines(spec)))
    return Wanted(named, tuple(more))


def hosts_of_groups(spec: ClusterSpec, offered: Sequence[str]) -> list[tuple[str, ...]]:
    """In the order of `spec.groups`."""
    wanted, with_engines = machines_wanted(spec), _named_for_engines(spec)
    free = [host for host in dict.fromkeys(offered) if host not in with_engines]
    free.sort(key=lambda host: host in wanted.named)
    if len(free) < len(wanted.more):
        widest = max(
            (g for g in spec.groups if not g.hosts), key=lambda g: (g.count, g.kind == "engine")
        )
        raise HostlessError(
            f"{spec.path}:{widest.line_of('count')}: Too few machines for the groups that name no "
            f"host, which need {len(wanted.more)} and have {len(free)}; give those groups `hosts`, "
            "or list enough as `hosts` under [ssh]."
        )
    taken = free[: len(wanted.more)]
    own = iter(taken)
    turns = {group.kind: cycle([*with_engines, *taken]) for group in spec.groups}
    return [
        group.hosts
        or tuple(islice(own if group.kind == "engine" else turns[group.kind], group.count))
        for group in spec.groups
    ]


def _named_for_engines(spec: ClusterSpec) -> list[str]:
    return list(dict.fromkeys(host for group in spec.of_kind("engine") for host in group.hosts))


def _gpus_needed(group: Group) -> int:
    return max(group.gpus, default=0 if group.settings.get("device") == "cuda" else -1) + 1
