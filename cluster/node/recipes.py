"""How each kind of role is run, known to be ready, and stopped."""

import os
import platform
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...nic import cluster_key
from ...nic.address import Address
from .flags import flag
from .messages import Assignment, Duty, Kind
from .pairing import Pairing
from .survey import BY_BUS, VISIBLE

ETCD = "etcd"
HOSTLESS = (sys.executable, "-P", "-m", "hostless.cli")
# Frontends finish their requests while engines still run, and all leave etcd while it is there.
STOP_ORDER: tuple[Kind, ...] = ("frontend", "engine", "pool", "etcd")
READY_LINES = {
    "pool": re.compile(rb"Pool ready at \S+"),
    "engine": re.compile(rb"Engine ready at \S+"),
    "frontend": re.compile(rb"Serving at \S+(?=\. )"),
}
SHUTDOWN_SECONDS = 30.0  # unless the role has a --shutdown-timeout
EXIT_SECONDS = 10.0  # after that
SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    command: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    folder: str
    pairing: Pairing
    stop_seconds: float
    ready_line: re.Pattern[bytes] | None = None
    healthy_at: Address | None = None  # for a role whose log may not say when it is ready

    @property
    def secrets(self) -> list[str]:
        return [value for name, value in self.env.items() if SECRET_NAME.search(name)]


def machine_env(assignment: Assignment) -> dict[str, str]:
    env = os.environ | assignment.env
    env.pop(cluster_key.VARIABLE, None)
    return env


def working_folder(assignment: Assignment) -> str:
    return next(filter(os.path.isdir, [assignment.folder, os.path.expanduser("~")]), "/")


def recipe(
    duty: Duty, assignment: Assignment, key: str, pairing: Pairing, etcd_data: Path
) -> Recipe:
    env = machine_env(assignment) | duty.env
    if duty.kind == "etcd":
        return _for_etcd(duty, env, working_folder(assignment), etcd_data)
    if pairing.gpu is not None:
        env = BY_BUS | env | {VISIBLE: pairing.gpu}
    return Recipe(
        command=(*HOSTLESS, *duty.arguments[:1], *pairing.flags, *duty.arguments[1:]),
        env=env | cluster_key.ClusterKey(key).environment(),
        folder=working_folder(assignment),
        pairing=pairing,
        stop_seconds=float(flag(duty, "shutdown-timeout") or SHUTDOWN_SECONDS) + EXIT_SECONDS,
        ready_line=READY_LINES[duty.kind],
    )


def _for_etcd(duty: Duty, env: dict[str, str], folder: str, data: Path) -> Recipe:
    # It refuses to start if a variable says what a flag says too.
    given = {word.partition("=")[0] for word in duty.arguments} | {"--data-dir"}
    shadowed = {"ETCD" + name[1:].replace("-", "_").upper() for name in given}
    env = {name: value for name, value in env.items() if name not in shadowed}
    # Its JSON gateway dials its own listener, and would do so through a proxy for downloads.
    env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    if platform.machine() == "aarch64":  # such as a DPU; etcd before 3.5 has to be told
        env.setdefault("ETCD_UNSUPPORTED_ARCH", "arm64")
    url = (flag(duty, "listen-client-urls") or duty.address).split(",")[0]
    return Recipe(
        command=(ETCD, *duty.arguments, f"--data-dir={data}"),
        env=env,
        folder=folder,
        pairing=Pairing(),
        stop_seconds=EXIT_SECONDS,
        healthy_at=Address.parse(url.removeprefix("http://")),
    )
