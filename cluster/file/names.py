"""Names that go on the command lines of ssh and Slurm, where none may pass for an option."""

import ipaddress
import re
from collections import Counter

from .table import Table, shown

MOST_MACHINES = 512  # as many as a node has peers

NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_HOST = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_NUMBERED = re.compile(r"([^\[]*)\[([0-9, -]+)\]([^\[]*)")
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return None if "%" in host else ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host == "localhost"


def is_wildcard(host: str) -> bool:
    address = ip_address(host)
    return address.is_unspecified if address else host == "*"


def checked_host(table: Table, key: str, text: str) -> str | None:
    host = text.strip()
    if ip_address(bare := host.removeprefix("[").removesuffix("]")):
        return bare
    if _HOST.fullmatch(host):
        return host
    if "@" in host:
        remedy = "give the host alone, and `user` under [ssh]"
    elif ":" in host:
        remedy = "give the host alone, with no scheme or port"
    elif re.search(r"[, ]", host) and "[" not in host:
        remedy = 'write several as a list, such as ["gpu1", "gpu2"]'
    else:
        remedy = "use letters, digits, dots and dashes, and start with a letter or digit"
    table.refuse(key, f"{shown(host.rpartition('@')[2] or host)!r} is no host's name; {remedy}.")
    return None


def one_host(table: Table, key: str) -> str | None:
    text = table.text(key, "10.0.0.1")
    return None if text is None else checked_host(table, key, text)


def host_list(table: Table, key: str) -> tuple[str, ...]:
    """From one name or a list, in which gpu[01-04] stands for four, as in Slurm."""
    if key not in table:
        return ()
    value = table.values[key]
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        table.refuse(key, f'`{key}` needs names in quotes; write "gpu1", or ["gpu1", "gpu2"].')
        return ()
    names: list[str] = []
    for text in texts:
        names += _expanded(text.strip())
        if len(names) > MOST_MACHINES:
            table.refuse(key, f"`{key}` names over {MOST_MACHINES} machines; name fewer.")
            return ()
    hosts = Counter(host for name in names if (host := checked_host(table, key, name)))
    for host, times in hosts.items():
        if times > 1:
            table.refuse(key, f"`{key}` names {host} twice; remove one.")
    return tuple(hosts)


def _expanded(text: str) -> list[str]:
    """It stops past MOST_MACHINES, and leaves alone what is no range."""
    numbered = _NUMBERED.fullmatch(text)
    if not numbered:
        return [text]
    before, spans, after = numbered.groups()
    names: list[str] = []
    for part in spans.split(","):
        span = _SPAN.fullmatch(part.strip())
        numbers = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        if not span or not numbers:
            return [text]
        room = MOST_MACHINES + 1 - len(names)
        names += [f"{before}{number:0{len(span[1])}}{after}" for number in numbers[:room]]
    return names
