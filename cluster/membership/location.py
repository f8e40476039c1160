"""Where a cluster's members are listed: the value of --etcd."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, unquote

from ...nic.address import Address

DEFAULT_PORT = 2379
DEFAULT_CLUSTER = "default"
HOST = re.compile(r"\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w-]{1,63}(\.[\w-]{1,63})*\.?)")
URL = re.compile(
    rf"((?P<scheme>https?)://)?((?P<login>(?!\w+://).*)@)?({HOST.pattern})"
    r"(:(?P<port>[0-9]{1,5}))?(/(?P<path>[^?#@]*))?",
    re.IGNORECASE,
)


class Endpoint(NamedTuple):
    scheme: str  # empty where the user gave none
    address: Address

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}" if self.scheme else str(self.address)


@dataclass(frozen=True)
class EtcdLocation:
    endpoints: tuple[Endpoint, ...]
    cluster: str = DEFAULT_CLUSTER
    user: str = ""
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "EtcdLocation":
        """Takes [SCHEME://][USER:PASSWORD@]HOST[:PORT][/CLUSTER], or several with commas between.

        A cluster's name or a login holds for all of them. No error quotes a password.
        """
        urls = [URL.fullmatch(part) for part in text.replace(",", " ").split()]
        good = [url for url in urls if url and 0 < int(url["port"] or DEFAULT_PORT) < 2**16]
        if not good or len(good) < len(urls):
            raise ValueError(
                "that is no URL of etcd; write a comma or a space in a password as %2C or %20"
                if "@" in text
                else f"{text!r} is no URL of etcd, such as http://HOST:{DEFAULT_PORT}/CLUSTER"
            )
        clusters = {unquote(url["path"] or "").strip("/") for url in good} - {""}
        logins = {url["login"] for url in good if url["login"]}
        if len(clusters) > 1 or len(logins) > 1:
            what = "clusters" if len(clusters) > 1 else "users"
            raise ValueError(f"the URLs name different {what}; name one, in any or all of them")
        user, _, password = next(iter(logins), "").partition(":")
        return cls(
            endpoints=tuple(dict.fromkeys(map(_endpoint, good))),
            cluster=next(iter(clusters), DEFAULT_CLUSTER),
            user=unquote(user),
            password=unquote(password),
        )

    @property
    def prefix(self) -> str:
        """Of the keys of this cluster's nodes."""
        return f"/hostless/{self._path}/nodes/"

    @property
    def _path(self) -> str:
        return quote(self.cluster, safe="", errors="surrogateescape")

    def __str__(self) -> str:
        """Without the login."""
        path = "" if self.cluster == DEFAULT_CLUSTER else f"/{self._path}"
        return ",".join(map(str, self.endpoints)) + path


def _endpoint(url: re.Match[str]) -> Endpoint:
    address = Address(url["ipv6"] or url["name"], int(url["port"] or DEFAULT_PORT))
    return Endpoint((url["scheme"] or "").lower(), address)
