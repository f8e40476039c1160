"""Tells a frontend which nodes are registered.

A watch only says when to read the list again, and a silent one is given up after QUIET_SECONDS.
So a restart, a compaction, lost data and a dead connection all need no handling of their own.
"""

import asyncio
import base64
import json
import logging
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress

from etcd3gw.client import Etcd3Client

from ...frontends.membership import Node
from ...nic.cluster_key import ClusterKey
from .connection import CALL_SECONDS, FAILURES, RETRY_SECONDS, Connection, OutageError
from .credentials import Credentials
from .entries import Entries
from .location import EtcdLocation

log = logging.getLogger(__name__)

QUIET_SECONDS = 5.0
BURST_SECONDS = 0.05  # the changes within it cost one reading
MOST_ENTRIES = 10_000
MOST_WARNINGS = 10  # for one reading
LONGEST_KEY_SHOWN = 200


class EtcdMembership:
    def __init__(self, location: EtcdLocation, key: ClusterKey) -> None:
        self._location = location
        self._credentials = Credentials.load(location)
        self._entries = Entries(location.prefix, key)

    def __str__(self) -> str:
        return f"etcd at {self._location}"

    async def watch(self) -> AsyncGenerator[frozenset[Node], None]:
        loop = asyncio.get_running_loop()
        newest: asyncio.Queue[frozenset[Node]] = asyncio.Queue(1)

        def replace(nodes: frozenset[Node]) -> None:
            if newest.full():
                newest.get_nowait()
            newest.put_nowait(nodes)

        def publish(nodes: frozenset[Node]) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(replace, nodes)

        # Not the loop's executor, for whose threads a process waits as it ends.
        watcher = _Watcher(self._location, self._credentials, self._entries)
        threading.Thread(target=watcher.run, args=[publish], name="etcd", daemon=True).start()
        try:
            while True:
                yield await newest.get()
        finally:
            watcher.stopped.set()


class _Watcher:
    def __init__(self, location: EtcdLocation, credentials: Credentials, entries: Entries) -> None:
        self.stopped = threading.Event()
        meanwhile = "Serving goes on with the nodes that are known."
        self._connection = Connection(location, credentials, meanwhile)
        self._location, self._entries = location, entries
        first = location.prefix.encode()
        beyond = first[:-1] + bytes([first[-1] + 1])
        self._range = {"key": _text(first), "range_end": _text(beyond)}
        self._known: dict[tuple[bytes, bytes], Node | None] = {}

    def run(self, publish: Callable[[frozenset[Node]], None]) -> None:
        published = None
        with closing(self._connection):
            while not self.stopped.is_set():
                next_try = time.monotonic() + RETRY_SECONDS
                with suppress(OutageError):
                    revision, entries = self._connection.call(self._list)
                    nodes = self._nodes(entries)
                    if published is None:
                        log.info("Nodes in etcd at %s so far: %d", self._location, len(nodes))
                    if nodes != published:
                        publish(published := nodes)
                    if self._changes_after(revision):
                        next_try = time.monotonic() + BURST_SECONDS
                self.stopped.wait(next_try - time.monotonic())

    def _list(self, client: Etcd3Client) -> tuple[int, list[tuple[bytes, bytes]]]:
        answer = client.post(client.get_url("kv/range"), json=self._range | {"limit": MOST_ENTRIES})
        entries = [
            (base64.b64decode(entry["key"]), base64.b64decode(entry.get("value", "")))
            for entry in answer.get("kvs", [])
        ]
        return int(answer["header"]["revision"]), entries

    def _changes_after(self, revision: int) -> bool:
        """Waits for one. etcd3gw's own watch has no time limit, and never tells of its end."""
        client = self._connection.client
        request = {"create_request": self._range | {"start_revision": revision + 1}}
        url, limits = client.get_url("watch"), (CALL_SECONDS, QUIET_SECONDS)
        with (
            suppress(*FAILURES),
            client.session.post(url, json=request, stream=True, timeout=limits) as stream,
        ):
            for line in filter(None, stream.iter_lines()):
                result = json.loads(line)["result"]
                if result.get("canceled") or not result.get("created"):
                    return "events" in result
        return False

    def _nodes(self, entries: list[tuple[bytes, bytes]]) -> frozenset[Node]:
        """Each entry is checked, and warned of, once for as long as it stands."""
        self._known = {entry: self._known[entry] for entry in entries if entry in self._known}
        faults = []
        for key, value in entries:
            if (key, value) not in self._known:
                try:
                    self._known[key, value] = self._entries.read(key, value)
                except ValueError as error:
                    self._known[key, value] = None
                    faults.append((key[:LONGEST_KEY_SHOWN].decode(errors="replace"), error))
        for name, fault in faults[:MOST_WARNINGS]:
            log.warning("Ignoring %r in etcd: %s", name, fault)
        if len(faults) > MOST_WARNINGS:
            log.warning("Ignoring %d more entries in etcd", len(faults) - MOST_WARNINGS)
        return frozenset(node for node in self._known.values() if node)


def _text(key: bytes) -> str:
    return base64.b64encode(key).decode()
