"""Reads what a cluster file says of machines, and of the ways to reach them."""

import os
import re
from pathlib import Path

from .names import checked_host, host_list, is_wildcard, one_host
from .spec import MachineSettings, SshSettings
from .table import Table, shown

_USER = re.compile(r"\w[\w.@-]{0,127}", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MACHINE_KEYS = ("address", "hostless", "env")


def read_ssh(table: Table, folder: Path) -> SshSettings:
    table.refuse_others(("user", "port", "config", "identity-file", "hosts"), "[ssh]")
    user = table.text("user", "ubuntu")
    if user is not None and not _USER.fullmatch(user):
        table.refuse(
            "user",
            f"{shown(user)!r} is no user's name; use letters, digits, dots and dashes, and start "
            "with a letter or digit.",
        )

    def path(key: str, example: str) -> Path | None:
        text = table.text(key, example)
        return None if text is None else folder / os.path.expanduser(text)

    return SshSettings(
        user=user,
        port=table.port("port"),
        config=path("config", "~/.ssh/config"),
        identity_file=path("identity-file", "~/.ssh/id_ed25519"),
        hosts=host_list(table, "hosts"),
    )


def read_machines(tables: Table, folder: Path) -> dict[str, MachineSettings]:
    machines = {}
    for key in tables.values:
        if key in _MACHINE_KEYS:
            tables.refuse(key, f"`{key}` is for no machine; name one, as in [machine.gpu1].")
        elif host := checked_host(tables, key, key):
            machines[host] = _one_machine(tables.table(key), host, folder)
    return machines


def _one_machine(table: Table, host: str, folder: Path) -> MachineSettings:
    def advice(key: str) -> str | None:
        dotted = isinstance(table.values[key], dict) and "env" not in key.lower()
        return 'put a name with dots in quotes, as in [machine."gpu1.lab"].' if dotted else None

    table.refuse_others(_MACHINE_KEYS, f"[machine.{host}]", advice)
    address = one_host(table, "address")
    if address and is_wildcard(address):
        table.refuse("address", f"Nobody can dial {address}; give an address of {host}.")
    return read_machine_settings(table, folder, address)


def read_machine_settings(
    table: Table, folder: Path, address: str | None = None
) -> MachineSettings:
    command = table.text("hostless", "/opt/hostless/bin/hostless")
    if command and command.startswith("-"):
        table.refuse("hostless", "`hostless` would pass for an option; give the command's path.")
    elif command and "/" in command and not command.startswith("~/"):
        command = str(folder / command)
    return MachineSettings(
        address=address, hostless=command, env=_env(table.table("env", keys_are_names=True))
    )


def _env(table: Table) -> dict[str, str]:
    env = {}
    for name, value in table.values.items():
        if not _VARIABLE.fullmatch(name):
            remedy = "use letters, digits and underscores"
            table.refuse(name, f"{shown(name)!r} is no variable's name; {remedy}.")
        elif name == "HOSTLESS_CLUSTER_KEY":
            remedy = "remove it, and set it where you run `hostless launch`"
            table.refuse(name, f"The launcher gives every machine {name}; {remedy}.")
        elif type(value) not in (str, int):
            table.refuse_type(name, 'text in quotes, such as "1"')
        elif table.fits_a_command(name, str(value)):
            env[name] = str(value)
    return env
