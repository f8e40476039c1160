"""Machines that the system's `ssh` reaches, with the user's own settings and known hosts."""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from ...errors import HostlessError
from ...nic.cluster_key import VARIABLE
from ..file.placement import Placement, place
from ..file.spec import ClusterSpec
from ..node.caller import Node, node_words
from .dry_run import describe_commands
from .via import Memo, Say

OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=6",
    # These would come from a config that is meant for logins, and get in the way.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
CONFIG_SECONDS = 20
# A command's PATH seldom has a virtualenv, and machines are often installed alike.
SAME_PATH_OR_ANY = 'test -x "$0" && exec "$0" "$@"; exec hostless "$@"'


class SshVia:
    """Its memo holds the flags that the file gives ssh."""

    in_job = False

    def __init__(self, cluster: str, memo: Memo) -> None:
        self._cluster, self.memo = cluster, memo

    def dry_run(self, spec: ClusterSpec) -> str:
        return describe_commands(self._place(spec), self)

    def acquire(self, spec: ClusterSpec, save_memo: Callable[[], None], say: Say) -> Placement:
        return self._place(spec)

    def node(self, machine: str, hostless: str | None) -> Node:
        self._check_config_path(machine)
        if hostless is None:
            program = f"sh -c {quote(SAME_PATH_OR_ANY)} {quote(_own_script())}"
        elif hostless.startswith("~/"):
            program = f"~/{quote(hostless[2:])}"
        else:
            program = quote(hostless)
        remote = " ".join([program, *map(quote, node_words(self._cluster, machine))])
        # Or else a SendEnv in the user's config could pass it on.
        env = {name: value for name, value in os.environ.items() if name != VARIABLE}
        return Node(machine, [*self._ssh(), "--", machine, remote], env)

    def ended(self) -> str | None:
        return None

    def release(self, say: Say) -> None:
        """The machines were never taken."""

    def _place(self, spec: ClusterSpec) -> Placement:
        ssh = spec.ssh
        flags = {"-F": ssh.config, "-i": ssh.identity_file, "-l": ssh.user, "-p": ssh.port}
        for flag, value in flags.items():
            if value is not None:
                self.memo[flag] = str(value.absolute() if isinstance(value, Path) else value)
        return place(spec, ssh.hosts)

    def _ssh(self) -> list[str]:
        flags = [*(("-o", option) for option in OPTIONS), *self.memo.items()]
        return ["ssh", "-T", *(word for flag in flags for word in flag)]

    def _check_config_path(self, machine: str) -> None:
        """To reach a jump host, ssh writes that path into a line of shell, unquoted."""
        config = self.memo.get("-F")
        if config is None or re.fullmatch(r"[\w@+=:,./-]+", config):
            return
        try:
            settings = subprocess.run(
                [*self._ssh(), "-G", "--", machine],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=CONFIG_SECONDS,
            ).stdout
        except FileNotFoundError:
            return  # the call itself says so
        except subprocess.TimeoutExpired as error:
            raise HostlessError(
                f"ssh has not read {config} in {CONFIG_SECONDS} s; check its `Match exec` lines."
            ) from error
        if b"\nproxyjump " in settings:
            raise HostlessError(
                f"With ProxyJump, ssh would let a shell interpret the path {config}; move that "
                "file to a path with no spaces or punctuation."
            )


def quote(word: str) -> str:
    """For any login shell. Between single quotes, csh still reads `!`, and fish a backslash."""
    if re.fullmatch(r"[\w./-]+", word, re.ASCII):
        return word
    parts = filter(None, re.split(r"(['!\\])", word))
    return "".join(f"\\{part}" if part in "'!\\" else f"'{part}'" for part in parts) or "''"


def _own_script() -> str:
    if os.path.basename(sys.argv[0]) == "hostless":
        return os.path.abspath(sys.argv[0])
    return os.path.join(sysconfig.get_path("scripts"), "hostless")
