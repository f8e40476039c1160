"""NIXL's ends: READs through its UCX backend, from descriptor lists that are prepared once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from nixl_cu12 import nixl_agent, nixl_agent_config

from .dialogue import Work, play


class End:
    def __init__(self, name: str, work: Work, progress_thread: bool) -> None:
        self.work, self.pool = work, work.private_pool()
        self.agent = nixl_agent(name, nixl_agent_config(enable_prog_thread=progress_thread))
        self.agent.register_memory([(self.pool.ctypes.data, work.bytes, 0, "")], "DRAM")


class Source(End):
    def __init__(self, work: Work) -> None:
        super().__init__("source", work, progress_thread=True)

    def card(self) -> Any:
        return [self.agent.get_agent_metadata().hex(), self.pool.ctypes.data]


class Destination(End):
    """Its own polls drive the transfer, so a progress thread would only compete for a core."""

    def __init__(self, work: Work, card: Any) -> None:
        super().__init__("destination", work, progress_thread=False)
        source = self.agent.add_remote_agent(bytes.fromhex(card[0]))
        self._ours, self._theirs = (
            self._list("", self.pool.ctypes.data),
            self._list(source, card[1]),
        )
        self._requests: list[Any] = []

    def prepare(self, batch: int) -> Callable[[], None]:
        for request in self._requests:
            self.agent.release_xfer_handle(request)
        local, remote = self.work.local.astype(np.int32), self.work.remote.astype(np.int32)
        self._requests = [
            self.agent.make_prepped_xfer(
                "READ", self._ours, local[at : at + batch], self._theirs, remote[at : at + batch]
            )
            for at in range(0, self.work.blocks, batch)
        ]
        return self._copy

    def _copy(self) -> None:
        """Two requests are in flight, so that the link is never empty."""
        earlier = None
        for request in self._requests:
            self.agent.transfer(request)
            self._finish(earlier)
            earlier = request
        self._finish(earlier)

    def _finish(self, request: Any) -> None:
        while request is not None and self.agent.check_xfer_state(request) == "PROC":
            pass

    def _list(self, agent: Any, address: int) -> Any:
        size = self.work.block_bytes
        blocks = [(address + block * size, size, 0) for block in range(self.work.blocks)]
        return self.agent.prep_xfer_dlist(agent, blocks, "DRAM")


if __name__ == "__main__":
    play(Source, Destination)
