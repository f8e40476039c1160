"""Keeps a node's entry in etcd, from a thread, so that the host never waits for etcd."""

import logging
import os
import select
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from etcd3gw.client import Etcd3Client
from etcd3gw.exceptions import ConnectionFailedError
from etcd3gw.lease import Lease

from ...frontends.membership import Node
from ...nic.address import Address
from ...nic.cluster_key import ClusterKey
from .connection import RETRY_SECONDS, Connection, OutageError
from .credentials import Credentials
from .entries import Entries
from .location import EtcdLocation

log = logging.getLogger(__name__)

RENEWALS_IN_A_LEASE = 3
LONGEST_PAUSE_SECONDS = 10.0
FAREWELL_SECONDS = 1.0


class Registration:
    def __init__(self, location: EtcdLocation, key: ClusterKey, lease_seconds: int) -> None:
        self._location, self._lease_seconds = location, lease_seconds
        self._entries = Entries(location.prefix, key)
        meanwhile = "Connected frontends are served as before; this node registers when it can."
        self._connection = Connection(location, Credentials.load(location), meanwhile)
        self._closed = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread: threading.Thread | None = None
        self._node: Node | None = None
        self._lease: int | None = None
        self._has_registered = self._is_contested = False

    def start(self, describe: Callable[[Address], Node], stop: int) -> None:
        """Registers what `describe` makes of etcd's address, until `stop` is readable."""
        self._describe = describe
        self._thread = threading.Thread(target=self._run, args=[stop], name="etcd", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """If etcd is down, the entry goes when its lease ends."""
        os.eventfd_write(self._closed, 1)
        if self._thread and not self._connection.is_down:
            self._thread.join(FAREWELL_SECONDS)
        if not (self._thread and self._thread.is_alive()):
            os.close(self._closed)

    def _run(self, stop: int) -> None:
        ends = select.poll()
        for descriptor in (stop, self._closed):
            ends.register(descriptor, select.POLLIN)
        with closing(self._connection):
            pause = 0.0
            while not ends.poll(pause * 1000):
                try:
                    self._connection.call(self._renew)
                    pause = min(self._lease_seconds / RENEWALS_IN_A_LEASE, LONGEST_PAUSE_SECONDS)
                except OutageError:
                    pause = RETRY_SECONDS
            if self._lease is not None:
                with suppress(OutageError):
                    self._connection.call(partial(_revoke, self._lease))

    def _renew(self, client: Etcd3Client) -> None:
        if self._lease is None or not _prolong(self._lease, client):
            self._lease = client.lease(self._lease_seconds).id
        node = self._node = self._node or self._describe(Address(client.host, client.port))
        key, value = self._entries.write(node)
        holders = [int(entry.get("lease", 0)) for _, entry in client.get(key, metadata=True)]
        if holders == [self._lease]:
            return
        client.put(key, value, Lease(self._lease, client))
        if not self._has_registered:
            self._has_registered = True
            log.info("Registered as %s in etcd at %s", node.address, self._location)
        elif not holders:
            log.info("Registered again, since etcd no longer listed this node")
        elif not self._is_contested:
            self._is_contested = True
            log.warning("Another node registers as %s; give each its own --advertise", node.address)


def _prolong(lease: int, client: Etcd3Client) -> bool:
    """False for one that has ended."""
    try:
        return Lease(lease, client).refresh() > 0
    except KeyError as error:  # the answer is a stream, which holds an error in place of its result
        raise ConnectionFailedError from error


def _revoke(lease: int, client: Etcd3Client) -> None:
    """Unlike a deletion, it leaves alone the entry of a successor at the same address."""
    if _prolong(lease, client):
        Lease(lease, client).revoke()
