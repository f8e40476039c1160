"""Hosts in network namespaces, on a bridge that lies in a namespace too.

Nothing touches the machine's network. Each host has its own name, which all of them resolve, and
they share the machine's files and process ids. User namespaces stand in for root.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest

from support.processes import HOSTLESS, PATIENCE

HOLDER = [sys.executable, "-IS", str(Path(__file__).with_name("namespace_holder.py"))]
SUBNET = "192.0.2"  # reserved for documentation
NOBODY = "02:00:00:00:00:00"
IS_ROOT = os.getuid() == 0


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"NOT TESTED. {reason}")


def need_program(name, package):
    """Its path. Debian keeps daemons in a folder that is only on root's PATH."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    return path or give_up(f"Run: sudo apt-get install {package}")


class _Namespace:
    """Whatever runs in it is killed when it is closed, or when this process ends in any way."""

    def __init__(self, unshare, kinds):
        self._channel, theirs = socket.socketpair()
        self._lock = threading.Lock()
        with theirs:
            self._holder = subprocess.Popen(
                [*unshare, *kinds, *HOLDER],
                stdin=theirs,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        if not self._channel.recv(1):
            self._channel.close()
            give_up(f"Namespaces are not allowed here: {self._holder.communicate()[1].strip()}")
        self.pid = self._holder.pid
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        # Entering a mount namespace forgets the working folder.
        enter = 'exec nsenter --wdns="$(pwd -P)" "$@"'
        self.prefix = ["sh", "-c", enter, "sh", f"--target={self.pid}", *user, *kinds, "--"]

    def run(self, *words, **options):
        """Runs a command to its end. `prefix + words` starts one in any other way."""
        options = {"capture_output": True, "text": True, "timeout": PATIENCE} | options
        return subprocess.run([*self.prefix, *map(str, words)], **options)

    def must_run(self, *words, **options):
        result = self.run(*words, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def ip(self, *lines):
        self.must_run(need_program("ip", "iproute2"), "-batch", "-", input="\n".join(lines) + "\n")

    def connect(self, host, port, timeout=PATIENCE):
        """A TCP connection that comes from this namespace. `host` is an IPv4 address."""
        with self._lock:
            self._channel.send(b"?")
            _, (descriptor,), *_ = socket.recv_fds(self._channel, 1, 1)
        os.set_inheritable(descriptor, False)
        connection = socket.socket(fileno=descriptor)
        try:
            connection.settimeout(timeout)
            connection.connect((host, port))
        except OSError:
            connection.close()
            raise
        return connection

    def close(self):
        self._channel.close()
        self._holder.communicate(timeout=PATIENCE)


class Host(_Namespace):
    def __init__(self, unshare, name, address):
        super().__init__(unshare, ["--net", "--uts", "--mount"])
        self.name, self.address = name, address
        self.launcher = [*self.prefix, *HOSTLESS]  # for support.processes

    @contextmanager
    def request(self, url, body=None, timeout=PATIENCE):
        """An `http.client` response, whatever its status. With a body, it is a POST of JSON."""
        parts = urlsplit(url)
        client = http.client.HTTPConnection(parts.netloc)
        client.sock = self.connect(parts.hostname, parts.port, timeout)
        try:
            if body is None:
                client.request("GET", url.partition(parts.netloc)[2] or "/")
            else:
                headers = {"Content-Type": "application/json"}
                client.request("POST", parts.path, json.dumps(body), headers)
            with client.getresponse() as response:
                yield response
        finally:
            client.close()

    def fetch(self, url, body=None, timeout=PATIENCE):
        """The text of a response that must be 200."""
        with self.request(url, body, timeout) as response:
            text = response.read().decode()
            assert response.status == 200, text
            return text

    @contextmanager
    def as_client(self):
        """Meanwhile this process's `http.client` and `urllib` connect from this host."""

        def connect(address, *_):
            return self.connect(*address)

        with (
            mock.patch("socket.create_connection", connect),
            mock.patch.dict(os.environ, no_proxy="*"),
        ):
            yield


class Network:
    """`with Network() as network: host = network.add("gpu1")`"""

    def __init__(self):
        self.hosts = []
        need_program("ip", "iproute2")
        user = [] if IS_ROOT else ["--map-root-user"]
        self._switch = _Namespace(["unshare", *user], ["--net", "--mount"])
        self._switch.ip("link add switch up type bridge")
        self._names = tempfile.NamedTemporaryFile("w", buffering=1)  # noqa: SIM115
        os.fchmod(self._names.fileno(), 0o644)
        print("127.0.0.1 localhost", file=self._names)
        self._switch.must_run("mount", "--no-mtab", "--bind", self._names.name, "/etc/hosts")

    def add(self, name):
        number = len(self.hosts) + 1
        host = Host([*self._switch.prefix, "unshare"], name, f"{SUBNET}.{number}")
        self.hosts.append(host)
        print(host.address, name, file=self._names)
        host.must_run("hostname", name)
        self._switch.ip(
            f"link add port{number} up master switch type veth peer name eth0 netns {host.pid}"
        )
        host.ip("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def cut(self, host, *others):
        """From those, or else from all. Packets vanish both ways, and no error tells of it."""
        for one, other in self._directions(host, others):
            one.ip(f"neighbour replace {other.address} lladdr {NOBODY} nud permanent dev eth0")

    def mend(self, host, *others):
        for one, other in self._directions(host, others):
            one.ip(f"neighbour flush to {other.address} dev eth0 nud all")

    @contextmanager
    def partition(self, host, *others):
        self.cut(host, *others)
        try:
            yield
        finally:
            self.mend(host, *others)

    def _directions(self, host, others):
        for other in others or self.hosts:
            if other is not host:
                yield from ((host, other), (other, host))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for namespace in (*self.hosts, self._switch):
            namespace.close()
        self._names.close()
