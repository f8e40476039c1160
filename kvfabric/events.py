"""Publishes the device's block log for routers that read vLLM's KV events.

The device never waits for this thread, nor this thread for a subscriber.
"""

import itertools
import logging
import mmap
import os
import threading
import time

import msgspec
import zmq

from .._native import ffi, lib
from ..nic.memory_file import MemoryFile
from .event_format import AllBlocksCleared, Batch, Event, events_for
from .event_socket import attach

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
BATCH_BLOCKS = 256
QUEUED_BATCHES = 1024  # for each subscriber; one that falls further behind sees a gap
LINGER_MILLISECONDS = 200
LONGEST_SUBSCRIPTION_BYTES = 65536


class KvEvents:
    def __init__(self, address: str, topic: str = "") -> None:
        self._topic = os.fsencode(topic)
        self._sequence = itertools.count()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PUB)
        self._socket.sndhwm = QUEUED_BATCHES
        self._socket.linger = LINGER_MILLISECONDS
        self._socket.maxmsgsize = LONGEST_SUBSCRIPTION_BYTES
        try:
            self.place = attach(self._socket, address)
        except BaseException:
            self.close()
            raise
        log.warning(
            "Publishing KV events %s. They hold token ids, so any subscriber can read "
            "every prompt and answer.",
            self.place,
        )

    def follow(self, status: MemoryFile, contents: MemoryFile, medium: str) -> None:
        """`medium` is "GPU" or "CPU". The files may be closed afterwards."""
        reader = _LogReader(status, contents, medium)
        self._thread = threading.Thread(
            target=self._publish, args=(reader,), name="kv-events", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()
        self._socket.close()
        self._context.term()

    def _publish(self, reader: "_LogReader") -> None:
        self._send([AllBlocksCleared()])
        # Said again before the first change, for a router that was still reconnecting after a
        # restart and remembers the last run's blocks.
        opening: list[Event] = [AllBlocksCleared()]
        while not self._closing.is_set():
            if events := reader.read():
                self._send(opening + events)
                opening = []
            else:
                self._closing.wait(POLL_SECONDS)
        self._send([AllBlocksCleared()])  # the blocks go with the engine

    def _send(self, events: list[Event]) -> None:
        number = next(self._sequence).to_bytes(8, "big")
        batch = msgspec.msgpack.encode(Batch(time.time(), events))
        self._socket.send_multipart((self._topic, number, batch))


class _LogReader:
    def __init__(self, status: MemoryFile, contents: MemoryFile, medium: str) -> None:
        self._region = ffi.from_buffer("HlStatusRegion *", _view(status))
        self._log = ffi.from_buffer("HlContentsLog *", _view(contents))
        self._medium = medium
        self._status = ffi.new("HlStatus *")
        self._entries = ffi.new("HlBlockLogEntry[]", BATCH_BLOCKS)
        self._contents = ffi.new("HlBlockContents[]", BATCH_BLOCKS)
        self._next = 0

    def read(self) -> list[Event]:
        """What has changed since the last call, up to a batch of it."""
        if not lib.hl_copy_status(ffi.addressof(self._region, "status"), self._status):
            return []
        behind = self._status.block_log_head - self._next
        if behind > lib.HL_BLOCK_LOG_ENTRIES:
            log.warning("KV events fell %d changes behind; subscribers start afresh.", behind)
            self._next += behind
            return [AllBlocksCleared()]
        # An entry that fails its check is still on its way, or a later head will show the lap.
        wanted = min(behind, BATCH_BLOCKS)
        count = lib.hl_copy_block_log(
            self._region, self._log, self._next, wanted, self._entries, self._contents
        )
        self._next += count
        changes = zip(self._entries[0:count], self._contents[0:count], strict=True)
        return events_for(changes, self._medium)


def _view(file: MemoryFile) -> mmap.mmap:
    return mmap.mmap(file.fd, file.size, access=mmap.ACCESS_READ)
