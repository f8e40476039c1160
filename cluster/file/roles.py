"""Writes each process's command line."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...nic.address import LOOPBACK, Address
from .etcd import etcd_arguments
from .names import ip_address, is_wildcard
from .processes import Process, event_socket
from .rules import name_in_api
from .spec import Kind

# The most that `launch --timeout` can be: that alone bounds a frontend's wait for a download.
CONNECT_SECONDS = 10**6


@dataclass(frozen=True, kw_only=True)
class Role:
    name: str  # such as engine-0
    kind: Kind
    arguments: tuple[str, ...]  # after `hostless`, or after `etcd`; they hold no secret
    address: Address  # that peers or clients dial
    listens: tuple[Address, ...] = ()  # every port that it binds
    gpu: int | None = None  # among those that the machine shows
    model: str | None = None  # an engine's name in the API
    url: str | None = None  # of a frontend or etcd
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # secrets


def dialled(process: Process) -> Address:
    bind = process.group.bind
    host = bind if bind and not is_wildcard(bind) else process.address
    return Address(host, process.ports["port"])


def role_of(process: Process, etcd: str, slots: int) -> Role:
    group, address = process.group, dialled(process)
    # On its own machine a name often resolves to loopback, where no peer would find it.
    own_host = process.address if ip_address(process.address) else "0.0.0.0"
    listen = Address(group.bind or own_host, address.port)
    listens, flags, url = [listen], dict(group.flags), None
    if port := process.ports.get("tcp-port"):
        flags["tcp-port"] = (f"--tcp-port={port}",)
        listens.append(listen._replace(port=port))
    if events := event_socket(group):
        events = events._replace(port=process.ports["kv-events"])
        flags["kv-events"] = (f"--kv-events=tcp://{events}",)
        listens.append(events._replace(host="0.0.0.0") if events.host == "*" else events)
    shared = [f"--etcd={etcd}", *(word for words in flags.values() for word in words)]

    if group.kind == "etcd":
        arguments, url = etcd_arguments(listen, address, process.ports["peer-port"]), etcd
        listens.append(Address(LOOPBACK, process.ports["peer-port"]))
    elif group.kind == "frontend":
        arguments = ["frontend", f"--host={listen.host}", f"--port={listen.port}", *shared]
        if "connect-timeout" not in flags:
            arguments.append(f"--connect-timeout={CONNECT_SECONDS}")
        url = f"{'https' if 'ssl-certfile' in flags else 'http'}://{address}"
    else:
        advertised = [] if listen == address else [f"--advertise={address}"]
        arguments = [group.kind, f"--listen={listen}", *advertised, *shared]
    if group.model is not None:
        if "max-frontends" not in flags and slots != group.settings["max_frontends"]:
            arguments.append(f"--max-frontends={slots}")
        arguments += ["--", group.model]
    return Role(
        name=process.name,
        kind=group.kind,
        arguments=tuple(arguments),
        address=address,
        listens=tuple(listens),
        gpu=process.gpu,
        model=name_in_api(group) if group.kind == "engine" else None,
        url=url,
        env=group.env,
    )
