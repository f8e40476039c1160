"""How the servers under test are started."""

import os

from ...nic.address import LOOPBACK
from ..servers import Launch

HOSTLESS = "Hostless"
PEER_CONTEXT_TOKENS = 8192  # divided evenly among the peer's slots


def peer_launches(program: str, gguf: str, threads: int, slots: int) -> list[Launch]:
    """Spinning threads are the faster on idle cores and collapse on shared ones, so both run."""
    command = [program, "-m", gguf, "--host", LOOPBACK, "-t", str(threads), "-np", str(slots)]
    command += ["-c", str(PEER_CONTEXT_TOKENS), "--cache-ram", "0"]
    default = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    return [
        Launch("llama.cpp", command, default),
        Launch("llama.cpp passive", command, default | {"OMP_WAIT_POLICY": "passive"}),
    ]


def without_flash_attention(peer: Launch) -> Launch:
    """Its default is the faster at short contexts, but may be the slower in a long one's decode."""
    return Launch(f"{peer.name} -fa off", [*peer.command, "-fa", "off"], peer.environment)
