"""The folder of --disk. It holds a store for each model and cluster key, and one pool uses it."""

import errno
import fcntl
import hmac
import logging
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from ...errors import HostlessError
from ...nic.cluster_key import ClusterKey
from ...nic.fingerprint import Fingerprint
from .sizes import shown
from .store import FORMAT, Store, format_of

log = logging.getLogger(__name__)

STORE_NAME = re.compile(r"kv-[0-9a-f]{32}")
FULL = (errno.ENOSPC, errno.EDQUOT)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
        except OSError as error:
            raise self._unusable(error) from error
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def store(self, key: ClusterKey, fingerprint: Fingerprint, block_bytes: int) -> Store:
        fields = "\0".join([*fingerprint.identity(), str(block_bytes)])
        digest = hmac.digest(key.derive("pool store"), fields.encode(), "sha256")
        path = self.path / f"kv-{digest[:16].hex()}"
        for other in self._stores():
            if other != path:
                log.warning(
                    "%s holds %s for another model or cluster key. It is left whole and does not "
                    "count against --disk-size; delete it if you no longer need it",
                    other,
                    shown(_bytes_in(other)),
                )
        return Store(path, block_bytes)

    def close(self) -> None:
        os.close(self._lock)

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for store in self._stores():
                if (found := format_of(store) or FORMAT) > FORMAT:
                    raise HostlessError(
                        f"The store {store} has format {found}, and this release reads up to "
                        f"{FORMAT}; upgrade Hostless, or give another --disk."
                    )
            tempfile.TemporaryFile(dir=self.path).close()
        except BlockingIOError as error:
            raise HostlessError(
                f"Another pool is using {self.path}; stop it, or give another --disk."
            ) from error
        except OSError as error:
            if error.errno not in FULL:  # which only stops the spill
                raise self._unusable(error) from error

    def _stores(self) -> list[Path]:
        with suppress(OSError):
            return sorted(p for p in self.path.iterdir() if STORE_NAME.fullmatch(p.name))
        return []

    def _unusable(self, error: OSError) -> HostlessError:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        return HostlessError(
            f"Cannot keep blocks in {self.path} ({cause}); give --disk a folder that you can "
            "write to."
        )


def _bytes_in(store: Path) -> int:
    with suppress(OSError):
        return sum(file.lstat().st_size for file in store.iterdir())
    return 0
