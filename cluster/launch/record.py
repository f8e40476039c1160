"""What a launch started. It is found by the cluster file's path, whatever that holds by now."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ...errors import HostlessError
from ...nic.user_folders import state_home
from ..file.placement import Machine
from ..file.problems import nearest
from .via import Memo

MOST_NAMED = 5


class RecordedRole(msgspec.Struct, frozen=True):
    name: str
    kind: str
    address: str
    url: str | None = None


class RecordedMachine(msgspec.Struct):
    name: str
    hostless: str | None
    roles: list[RecordedRole]
    may_run: bool = False  # from just before its start until it has answered a stop

    @classmethod
    def of(cls, machine: Machine) -> "RecordedMachine":
        roles = [RecordedRole(r.name, r.kind, str(r.address), r.url) for r in machine.roles]
        return cls(machine.name, machine.hostless, roles)

    def named(self, kind: str) -> list[str]:
        return [role.name for role in self.roles if role.kind == kind]


class Record(msgspec.Struct):
    """It holds no secret, and outlasts `down` so that the logs can still be found."""

    file: bytes  # a path need not be UTF-8
    cluster: str  # its name on the machines
    launch_id: str
    via: str
    memo: Memo
    stop_seconds: float
    etcd: str = ""
    machines: list[RecordedMachine] = []
    down: bool = False

    def roles(self) -> dict[str, tuple[RecordedMachine, RecordedRole]]:
        return {role.name: (machine, role) for machine in self.machines for role in machine.roles}

    def urls(self) -> list[str]:
        return [r.url for _, r in self.roles().values() if r.kind == "frontend" and r.url]

    def check_name(self, name: str, known: list[str]) -> None:
        if name not in known:
            guess = nearest(name, known)
            remedy = f"did you mean {guess}?" if guess else "`hostless status` lists its roles."
            raise HostlessError(f"The cluster has no role {name!r}; {remedy}")


class RecordFile:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.real_path = os.fsencode(os.path.realpath(file))
        self._digest = hashlib.sha256(self.real_path).hexdigest()
        self.path = state_home() / "launches" / f"{self._digest[:32]}.json"

    def cluster_name(self, name: str) -> str:
        """Files of one name in different folders may share machines."""
        return f"{name}-{self._digest[:8]}"

    def load(self) -> Record | None:
        try:
            return _read(self.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from error
        except msgspec.DecodeError as error:
            raise HostlessError(
                f"The record of {self.file} is damaged ({error}); end each machine's "
                f"`hostless node` with SIGTERM, and delete {self.path}."
            ) from error

    def require(self) -> Record:
        if record := self.load():
            return record
        raise self.never_launched()

    def find(self) -> Record | None:
        """Refuses a mistyped path, which must not pass for a cluster that is down."""
        return self.load() if os.path.isfile(self.file) else self.require()

    def save(self, record: Record) -> None:
        draft = self.path.with_suffix(".new")
        try:
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(record))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        except OSError as error:
            raise self._unusable(error) from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Only the holder saves."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self.path.with_suffix(".lock").open("a")
        except OSError as error:
            raise self._unusable(error) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise HostlessError(
                    f"Another `hostless launch` or `down` is at work on {self.file}; wait for it, "
                    "or end it with Ctrl-C."
                ) from error
            except OSError:
                pass  # some cluster file systems have no locks; a keeper still starts only once
            yield

    def never_launched(self) -> HostlessError:
        running = []
        for path in sorted(self.path.parent.glob("*.json")):
            with suppress(OSError, msgspec.DecodeError):
                if not (record := _read(path)).down:
                    running.append(os.fsdecode(record.file))
        remedy = "give the path that `hostless launch` was given"
        if running:
            remedy += f", such as {' or '.join(running[:MOST_NAMED])}"
        return HostlessError(f"This user has launched nothing from {self.file}; {remedy}.")

    def _unusable(self, error: OSError) -> HostlessError:
        return HostlessError(
            f"Cannot keep the cluster's record in {self.path.parent} ({error.strerror}); set "
            "XDG_STATE_HOME to a folder that you can write."
        )


def _read(path: Path) -> Record:
    return msgspec.json.decode(path.read_bytes(), type=Record)
