"""Hostless's ends: a directory and a pool as a node has them, and the real mover."""

import hashlib
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from ...._native import ffi, lib
from ....kvfabric.mover import Mover
from ....kvfabric.pool.catalogue import MEMORY, Catalogue
from ....kvfabric.pool.pull_page import PullPage
from ....nic import tcp
from ....nic.address import LOOPBACK, Address
from ....nic.memory_file import MemoryFile
from .dialogue import Work, play

NODE = 1
TIMEOUT = 30.0


def _name(block: int) -> bytes:
    return hashlib.blake2b(b"%d" % block, digest_size=16).digest()


class End:
    def __init__(self, work: Work) -> None:
        self.work, self.file = work, MemoryFile("pool", work.bytes)
        lib.hl_cpu_back_with_huge_pages(self.file.fd, work.bytes)  # as a device's pool gets them
        self.pool = work.rows(ffi.buffer(lib.hl_map_aligned(self.file.fd, work.bytes), work.bytes))


class Source(End):
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self._catalogue = Catalogue(work.blocks, 0)

    def card(self) -> Any:
        for block in self._catalogue.take(MEMORY, self.work.blocks):
            self._catalogue.publish(block, _name(block))
        self._catalogue.report()
        files = [self._catalogue.directory, self._catalogue.status_region, self.file]
        if self.work.fabric == "shm":
            return [f"/proc/{os.getpid()}/fd/{file.fd}" for file in files]
        listener = tcp.bind(Address(LOOPBACK, 0))
        threading.Thread(target=self._expose, args=(listener, files), daemon=True).start()
        return listener.getsockname()

    def _expose(self, listener: socket.socket, files: list[MemoryFile]) -> None:
        regions = [(lib.hl_map_aligned(file.fd, file.size), file.size, False) for file in files]
        with listener:
            peer = listener.accept()[0]
        lib.hl_tcp_expose(peer.detach(), regions, len(regions), -1, self.file.fd)


class Destination(End):
    def __init__(self, work: Work, card: Any) -> None:
        super().__init__(work)
        self._pulls = PullPage()
        self._names = [_name(block) for block in work.remote]
        self._wakes_mover, self._wakes_us = os.eventfd(0), os.eventfd(0)
        self._mover = Mover(
            self._pulls.native,
            self.pool.ctypes.data,
            work.bytes,
            work.block_bytes,
            ffi.new("HlMoverFigures *"),
            TIMEOUT,
            wakes_mover=self._wakes_mover,
            wakes_device=self._wakes_us,
        )
        layout = lib.hl_directory_layout(work.blocks, work.blocks)
        self._mover.add_source(NODE, layout, [(self._connect(card), None)])

    def prepare(self, batch: int) -> Callable[[], None]:
        cuts = [slice(at, at + batch) for at in range(0, self.work.blocks, batch)]
        orders = [(self._names[cut], self.work.local[cut].tolist()) for cut in cuts]

        def copy() -> None:
            posted: list[int] = []
            for names, blocks in orders:
                if not self._pulls.free:
                    self._finish(posted.pop(0))
                posted.append(self._pulls.post(NODE, names, blocks))
                os.eventfd_write(self._wakes_mover, 1)
            for index in posted:
                self._finish(index)

        return copy

    def _finish(self, index: int) -> None:
        while (landed := self._pulls.collect(index)) is None:
            os.eventfd_read(self._wakes_us)
        if landed != self._pulls.native.pulls[index].count:
            raise SystemExit("a pull ended short")

    def _connect(self, card: Any) -> Any:
        if self.work.fabric == "tcp":
            peer = socket.socket()
            tcp.avoid_pacing(peer)
            peer.connect(tuple(card))
            return lib.hl_tcp_connect(peer.detach())
        files = [os.open(path, os.O_RDONLY) for path in card]
        return lib.hl_shm_connect(files, len(files), -1)


if __name__ == "__main__":
    play(Source, Destination)
