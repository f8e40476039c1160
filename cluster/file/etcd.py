"""The etcd of a cluster: one that runs already, or one that the launcher starts."""

from ...nic.address import LOOPBACK, Address
from .flags import RoleFlags
from .names import one_host
from .spec import Group
from .table import Table


def read_etcd(top: Table, flags: RoleFlags) -> str | Group:
    value = top.values.get("etcd", {})
    if isinstance(value, dict):
        table = top.table("etcd")
        table.refuse_others(("host", "port", "peer-port"), "[etcd]", _advice)
        host = one_host(table, "host")
        return Group(
            kind="etcd",
            hosts=(host,) if host else (),
            port=table.port("port"),
            settings={"peer_port": table.port("peer-port")},
            line=table.line(),
            key_lines={key: table.line(key) for key in table.values},
        )
    urls = value if isinstance(value, list) else [value]
    if not urls or not all(isinstance(url, str) for url in urls):
        top.refuse_type("etcd", 'a URL in quotes, such as "http://10.0.0.1:2379"')
        return ""
    text = ",".join(url.strip() for url in urls)
    if "@" in text:
        top.refuse(
            "etcd",
            "A password in `etcd` would show on command lines; set ETCDCTL_USER and "
            "ETCDCTL_PASSWORD under [env] instead.",
        )
    elif top.is_plain("etcd", text) and (error := flags.objection([f"--etcd={text}"])):
        top.refuse("etcd", f"In `etcd`, {error}; correct it, or remove it to have one started.")
    return text


def etcd_arguments(clients: Address, dialled: Address, peer_port: int) -> list[str]:
    """Of a lone member, whose peer port nobody dials."""
    peers = f"http://{LOOPBACK}:{peer_port}"
    return [
        "--name=hostless",
        f"--listen-client-urls=http://{clients}",
        f"--advertise-client-urls=http://{dialled}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=hostless={peers}",
    ]


def _advice(key: str) -> str | None:
    if key in ("url", "urls", "endpoint", "endpoints"):
        return 'for one that runs already, write etcd = "http://..." at the top of the file.'
    return None
