"""The secret that all nodes of a cluster share."""

import hmac
import logging
import os
import secrets
import tempfile
from pathlib import Path

from ..errors import HostlessError
from .user_folders import config_home

log = logging.getLogger(__name__)

VARIABLE = "HOSTLESS_CLUSTER_KEY"
SHORTEST_SAFE_KEY = 16
LONGEST_KEY_FILE = 4096


class ClusterKey:
    def __init__(self, secret: str) -> None:
        self._secret = secret

    @classmethod
    def random(cls) -> "ClusterKey":
        return cls(secrets.token_hex(32))

    @classmethod
    def load(cls) -> "ClusterKey":
        """From the environment, or else from the user's key file, which is made on first use."""
        secret = _trimmed(os.environ.get(VARIABLE, "")) or _read_key_file(key_file())
        if len(secret) < SHORTEST_SAFE_KEY:
            log.warning(
                "The cluster key is short enough to guess; `openssl rand -hex 32` makes one"
            )
        return cls(secret)

    def derive(self, purpose: str) -> bytes:
        """32 bytes that reveal nothing of the key or of those for another purpose."""
        secret = self._secret.encode(errors="surrogateescape")
        return hmac.digest(secret, f"hostless {purpose}".encode(), "sha256")

    def environment(self) -> dict[str, str]:
        """What a child process needs in order to load this key."""
        return {VARIABLE: self._secret}


def key_file() -> Path:
    return config_home() / "cluster.key"


def _trimmed(secret: str) -> str:
    """The same for a file and for the variable, which is often set from that file."""
    return secret.removeprefix("\N{BYTE ORDER MARK}").strip()


def _read_key_file(path: Path) -> str:
    try:
        if not path.exists():
            _create_key_file(path)
        if path.stat().st_mode & 0o077:
            raise HostlessError(
                f"Others can reach the cluster key in {path}; `chmod 600` that file."
            )
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            secret = _trimmed(file.read(LONGEST_KEY_FILE))
    except OSError as error:
        raise HostlessError(
            f"Cannot use the cluster key file {path} ({error.strerror}); set {VARIABLE} instead."
        ) from error
    if not secret:
        raise HostlessError(f"The cluster key file {path} is empty; delete it to have one made.")
    return secret


def _create_key_file(path: Path) -> None:
    """Of two processes that start at once, both end up with the key of the first."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_hex(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return
    log.info("Made a cluster key in %s", path)
