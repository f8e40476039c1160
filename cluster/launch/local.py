"""The whole cluster on this machine."""

import os
import socket
import sys
from collections.abc import Callable

from ...errors import HostlessError
from ..file.placement import Placement, place_locally
from ..file.spec import ClusterSpec
from ..node.caller import Node, node_words
from .dry_run import describe_commands
from .via import Memo, Say


def own_command() -> list[str]:
    """What runs this very Hostless."""
    return [sys.executable, "-P", "-m", "hostless.cli"]


class LocalVia:
    in_job = False

    def __init__(self, cluster: str, memo: Memo) -> None:
        self._cluster, self.memo = cluster, memo

    def dry_run(self, spec: ClusterSpec) -> str:
        return describe_commands(place_locally(spec), self)

    def acquire(self, spec: ClusterSpec, save_memo: Callable[[], None], say: Say) -> Placement:
        self.memo["host"] = socket.gethostname()
        return place_locally(spec)

    def node(self, machine: str, hostless: str | None) -> Node:
        command = [os.path.expanduser(hostless)] if hostless else own_command()
        # Many machines may share the home folder that holds the record.
        if (host := self.memo.get("host")) not in (None, socket.gethostname()):
            raise HostlessError(f"This cluster was launched locally on {host}; run this there.")
        return Node(machine, [*command, *node_words(self._cluster, machine)])

    def ended(self) -> str | None:
        return None

    def release(self, say: Say) -> None:
        """The machine was never taken."""
