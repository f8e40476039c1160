"""What a role's arguments say. The cluster file's reader has checked them, as --flag=value."""

from collections.abc import Iterable
from itertools import takewhile

from ...nic.fabric_options import FabricOptions
from ..membership.location import EtcdLocation
from .messages import Duty


def flag(duty: Duty, name: str) -> str | None:
    prefix = f"--{name}="
    words = takewhile(lambda word: word != "--", duty.arguments)
    values = [word.removeprefix(prefix) for word in words if word.startswith(prefix)]
    return values[-1] if values else None


def whole_flag(duty: Duty, name: str) -> int | None:
    value = flag(duty, name)
    return int(value) if value and value.isdecimal() else None


def fabric_options(duty: Duty) -> FabricOptions:
    return FabricOptions(
        fabric=flag(duty, "fabric") or "auto",
        rdma_device=flag(duty, "rdma-device"),
        gid_index=whole_flag(duty, "gid-index"),
        rdma_traffic_class=whole_flag(duty, "rdma-traffic-class") or 0,
    )


def etcd_location(duties: Iterable[Duty]) -> EtcdLocation | None:
    """All of a cluster's roles have the same."""
    return next((EtcdLocation.parse(url) for duty in duties if (url := flag(duty, "etcd"))), None)
