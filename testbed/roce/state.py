"""What the `hostless testbed` commands know of a running testbed.

The keeper holds a lock, and only the process that the kernel names as its holder is ever signalled.
So what a crash or a reboot leaves behind can never point at a stranger.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass

from ...errors import HostlessError
from ..cache import cache_folder, unwritable

# Bytes of the lock file. `down` takes only the second, so that nobody takes it for a keeper.
KEEPER, FOLDER = 0, 1
# struct flock: the kind of lock, whence, start, length and the holder.
FLOCK = struct.Struct("hhqqi4x")


@dataclass(frozen=True)
class ServedModel:
    name: str
    folder: str
    context_tokens: int
    memory_mib: int


@dataclass(frozen=True)
class Running:
    url: str
    model: str
    backend: str


class State:
    """One for each user and machine: a home folder may be shared by many machines."""

    def __init__(self) -> None:
        self.folder = cache_folder() / f"testbed-{socket.gethostname()}"
        self.failure_log = self.folder / "failure.log"
        self._record = self.folder / "running.json"
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            # Never closed, since that would drop this process's locks.
            self._lock = os.open(f"{self.folder}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise unwritable(error) from error

    def keeper(self) -> int | None:
        question = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, KEEPER, 1, 0)
        kind, *_, pid = FLOCK.unpack(fcntl.fcntl(self._lock, fcntl.F_GETLK, question))
        if kind == fcntl.F_UNLCK:
            return None
        if pid <= 0:
            raise HostlessError(
                f"The testbed in {self.folder} runs in another container; "
                "use it from there, or set XDG_CACHE_HOME to another folder."
            )
        return int(pid)

    def running(self) -> Running | None:
        """None too while it starts or stops."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            record = json.loads(self._record.read_text())
            if record.pop("keeper") == self.keeper():
                return Running(**record)
        return None

    def become_keeper(self) -> bool:
        """Until this process ends. It starts with an empty folder."""
        if not self._try_lock(KEEPER):
            return False
        fcntl.lockf(self._lock, fcntl.LOCK_EX, 1, FOLDER)
        self.remove()
        self.folder.mkdir(mode=0o700)
        return True

    @contextmanager
    def published(self, running: Running) -> Iterator[None]:
        self._record.write_text(json.dumps({"keeper": os.getpid(), **asdict(running)}))
        try:
            yield
        finally:
            self._record.unlink(missing_ok=True)

    def remove(self) -> None:
        """Leaves the folder to a keeper that has started meanwhile."""
        if self._try_lock(FOLDER):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _try_lock(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True
