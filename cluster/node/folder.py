"""The private folder of one machine of one cluster. Machines may share the home that it is in."""

import fcntl
import os
import re
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from ...errors import HostlessError
from ...nic.user_folders import state_home
from .messages import Report

NAME = re.compile(r"[\w:][\w.:-]{0,254}", re.ASCII)
SOCKET = "keeper.socket"


class Trace(msgspec.Struct, frozen=True):
    """What a keeper leaves if it is killed."""

    host: str
    report: Report


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise HostlessError(f"{name!r} cannot name a folder; use letters, digits, _, - and dots.")
    return name


class Folder:
    def __init__(self, cluster: str, machine: str) -> None:
        self.cluster, self.machine = checked_name(cluster), checked_name(machine)
        self.path = (state_home() / "clusters" / cluster / machine).absolute()
        self.logs = self.path / "logs"
        self.etcd_data = self.path / "etcd"
        self._trace = self.path / "keeper.json"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)

    @contextmanager
    def socket_path(self) -> Iterator[str]:
        """A socket's path holds 107 bytes, so this one goes by way of a descriptor."""
        folder = os.open(self.path, os.O_PATH | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{SOCKET}"
        finally:
            os.close(folder)

    def connect(self) -> socket.socket | None:
        """To the keeper, if one listens."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            with self.socket_path() as path:
                connection.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        return connection

    def lock(self) -> int | None:
        """A descriptor that holds the folder until it is closed, or None if another process has."""
        lock = os.open(self.path / "keeper.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            pass
        except OSError:  # some network file systems have no locks
            if not (keeper := self.connect()):
                return lock
            keeper.close()
        os.close(lock)
        return None

    def leave_trace(self, report: Report) -> None:
        draft = self._trace.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(Trace(socket.gethostname(), report)))
        draft.replace(self._trace)

    def trace(self) -> Trace | None:
        try:
            return msgspec.json.decode(self._trace.read_bytes(), type=Trace)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def renew_logs(self) -> None:
        """Those of one earlier launch are kept."""
        previous = self.logs.with_suffix(".previous")
        with suppress(FileNotFoundError):
            if any(self.logs.iterdir()):
                shutil.rmtree(previous, ignore_errors=True)
                self.logs.rename(previous)
        self.logs.mkdir(exist_ok=True)

    def clear(self) -> None:
        """Of all but logs. Only for the holder of the lock."""
        shutil.rmtree(self.etcd_data, ignore_errors=True)
        (self.path / SOCKET).unlink(missing_ok=True)
        self._trace.unlink(missing_ok=True)

    def unusable(self, error: OSError) -> HostlessError:
        return HostlessError(
            f"Cannot keep state in {self.path} ({error.strerror or error}); mend that, or set "
            "XDG_STATE_HOME to a folder that this user may write."
        )
