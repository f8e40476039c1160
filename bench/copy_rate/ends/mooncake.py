"""Mooncake's ends: batched READs through its transfer engine, over TCP."""

from collections.abc import Callable
from typing import Any

from mooncake.engine import TransferEngine

from .dialogue import Work, play


def _checked(status: int) -> None:
    if status != 0:
        raise SystemExit(f"Mooncake returned {status}")


class End:
    def __init__(self, work: Work) -> None:
        self.work, self.pool = work, work.private_pool()
        self.engine = TransferEngine()
        _checked(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
        _checked(self.engine.register_memory(self.pool.ctypes.data, work.bytes))

    def card(self) -> Any:
        return [f"127.0.0.1:{self.engine.get_rpc_port()}", self.pool.ctypes.data]


class Destination(End):
    def __init__(self, work: Work, card: Any) -> None:
        super().__init__(work)
        self._source = card[0]
        self._ours = (self.pool.ctypes.data + work.local * work.block_bytes).tolist()
        self._theirs = (card[1] + work.remote * work.block_bytes).tolist()

    def prepare(self, batch: int) -> Callable[[], None]:
        cuts = [slice(at, at + batch) for at in range(0, self.work.blocks, batch)]
        sizes = [self.work.block_bytes] * self.work.blocks
        requests = [(self._ours[cut], self._theirs[cut], sizes[cut]) for cut in cuts]

        def copy() -> None:
            for request in requests:
                _checked(self.engine.batch_transfer_sync_read(self._source, *request))

        return copy


if __name__ == "__main__":
    play(End, Destination)
