"""What a launcher and `hostless node` say to each other, as one line of JSON each.

The node says `Hello`, reads one request, gives its replies, and ends with `Done` or `Failure`.
"""

from enum import StrEnum
from functools import cache
from typing import Literal

import msgspec

from ...nic.fingerprint import Fingerprint
from ..doctor.findings import Finding

Kind = Literal["etcd", "pool", "engine", "frontend"]

# How every message begins, so that it can be told from what a login prints.
MARK = b'{"hostless":'
LONGEST_LINE = 2**20
MOST_LOG_LINES = 100_000
KEEPER = "keeper"  # the name of its own log, beside those of the roles
NOT_RUNNING = "This launch's roles are not running; see `hostless logs`, and launch again."


class Message(msgspec.Struct, tag_field="hostless", tag=str.lower, frozen=True):
    pass


class Duty(msgspec.Struct, frozen=True):
    """One role of a machine."""

    name: str
    kind: Kind
    arguments: tuple[str, ...]  # what follows `hostless`, or `etcd`
    address: str = ""  # HOST:PORT, as peers dial it
    gpu: int | None = None  # among those that are visible on the machine
    model: str | None = None
    listens: tuple[str, ...] = ()  # HOST:PORT of all that it binds
    env: dict[str, str] = {}  # secrets


class Assignment(msgspec.Struct, frozen=True):
    """All that one launch wants of one machine."""

    launch_id: str
    duties: tuple[Duty, ...]
    env: dict[str, str] = {}
    in_job: bool = False  # `hostless node --keep` runs there, or soon will; none is detached
    folder: str = ""  # in which the roles run, if the machine has it; otherwise the home folder


class Check(Message, frozen=True):
    """Answered by `Checked`."""

    assignment: Assignment


class Start(Message, frozen=True):
    """Answered by a `Report` at each change, until all roles are ready or one has failed.

    The keeper undoes it if the caller hangs up before then, or sends no `Confirm` in time.
    """

    assignment: Assignment
    key: str
    confirm_seconds: float

    def __repr__(self) -> str:
        return f"Start({self.assignment!r})"


class Probe(Message, frozen=True):
    """Answered by a `Probed` for each. An engine is dialled as a frontend there would dial it."""

    engines: tuple[str, ...] = ()
    frontends: tuple[str, ...] = ()  # names of roles on that machine
    pools: tuple[str, ...] = ()  # like engines, they must be registered in etcd
    models: tuple[str, ...] = ()  # that the frontends must come to serve


class Drain(Message, frozen=True):
    """Answered by a `Draining` at each change, until the engine has left."""

    role: str
    timeout: float


class Confirm(Message, frozen=True):
    """Answered by `Report`."""

    launch_id: str


class Status(Message, frozen=True):
    """Answered by `Report`."""


class Logs(Message, frozen=True):
    """Answered by any number of `LogLines`. It needs no keeper."""

    roles: tuple[str, ...] = ()  # names or kinds; none means all, with the keeper
    lines: int = 100  # of each
    follow: bool = False


class Stop(Message, frozen=True):
    """Answered by `Stopped`."""

    launch_id: str | None = None  # if given, another launch's roles are left alone


class Hello(Message, frozen=True):
    version: str


class Checked(Message, frozen=True):
    findings: tuple[Finding, ...]


class State(StrEnum):
    PENDING = "pending"
    STARTING = "starting"
    READY = "ready"
    RESTARTING = "restarting"
    FAILED = "failed"  # before it was ever ready, so it stays down
    DRAINED = "drained"
    STOPPED = "stopped"


class RoleReport(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    state: State
    address: str = ""
    model: str | None = None
    pid: int | None = None
    seconds: float = 0.0  # in this state
    restarts: int = 0
    pairing: str = ""  # such as "GPU 1, mlx5_1:1, NUMA node 0"
    detail: str = ""  # its ready line, or how it last ended
    log_tail: tuple[str, ...] = ()  # if it has failed


class Phase(StrEnum):
    DOWN = "down"  # there is no keeper
    LOST = "lost"  # the keeper was killed, and its roles with it
    WAITING = "waiting"  # for `Start`
    STARTING = "starting"  # until `Confirm`
    UP = "up"
    STOPPING = "stopping"


class Report(Message, frozen=True):
    phase: Phase
    roles: tuple[RoleReport, ...] = ()
    launch_id: str = ""
    pid: int | None = None  # of the keeper
    folder: str = ""  # of the logs

    @property
    def failed(self) -> list[RoleReport]:
        return [role for role in self.roles if role.state is State.FAILED]

    @property
    def ready(self) -> bool:
        return bool(self.roles) and all(role.state is State.READY for role in self.roles)


class Probed(Message, frozen=True):
    target: str  # as `Probe` gave it
    error: str | None = None
    model: str = ""
    fabric: str = ""
    tokens: int = 0
    seconds: float = 0.0
    fingerprint: Fingerprint | None = None  # of an engine's model


class Draining(Message, frozen=True):
    running: int
    waiting: int


class LogLines(Message, frozen=True):
    role: str
    lines: tuple[str, ...]  # as the role wrote them, so not yet safe for a terminal


class Stopped(Message, frozen=True):
    was_up: bool
    killed: tuple[str, ...] = ()  # the roles that did not exit in time


class Failure(Message, frozen=True):
    text: str


class Done(Message, frozen=True):
    pass


Request = Check | Start | Probe | Drain | Confirm | Status | Logs | Stop
Reply = Checked | Report | Probed | Draining | LogLines | Stopped


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode_request(line: bytes) -> Request:
    request: Request = msgspec.json.decode(line, type=Request)
    return request


def decode_reply(line: bytes) -> Reply | Hello | Failure | Done:
    reply: Reply = msgspec.json.decode(line, type=Reply | Hello | Failure | Done)
    return reply


@cache
def own_version() -> str:
    from importlib.metadata import version

    return version("hostless")
