"""Who is measured, with what settings, and against whom."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contender:
    label: str
    module: str  # in `ends`
    fabric: str  # of Hostless, or the one that a peer is compared with
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def is_peer(self) -> bool:
        return self.module != "mover"


_UCX_TCP = {"UCX_TLS": "tcp,self"}
_UCX_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "1M", "UCX_TCP_RX_SEG_SIZE": "1M"}

# A tuned peer runs beside its default, since either may be the faster on a given machine.
CONTENDERS = (
    Contender("Hostless shm", "mover", "shm"),
    Contender("NIXL default", "nixl", "shm"),
    Contender("Hostless tcp", "mover", "tcp"),
    Contender("NIXL TCP", "nixl", "tcp", _UCX_TCP),
    Contender("NIXL TCP, 1 MiB segments", "nixl", "tcp", _UCX_TCP | _UCX_SEGMENTS),
    Contender("Mooncake TCP", "mooncake", "tcp"),
    Contender("Mooncake TCP, 2 MiB slices", "mooncake", "tcp", {"MC_TCP_SLICE_SIZE": "2097152"}),
)
