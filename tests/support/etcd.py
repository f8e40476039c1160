"""A real etcd, on loopback or on a host of support.namespaces."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import psutil

from hostless.nic.child_process import ChildProcess
from support.namespaces import need_program
from support.processes import PATIENCE, free_port, wait_until


def need_etcd():
    """The program's path."""
    return need_program("etcd", "etcd-server")


def _encoded(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


class Etcd:
    """`with Etcd() as etcd: etcd.url`. Its elections are quick, so a lease may be 1 s."""

    def __init__(self, host=None, flags=(), tls=None):
        """`flags` are added to etcd's. `tls` is a client's context, where they ask for one."""
        self._program, self._host, self._flags = need_etcd(), host, flags
        self.address = host.address if host else "127.0.0.1"
        self.port = 2379 if host else free_port()
        self.url = f"{'https' if tls else 'http'}://{self.address}:{self.port}"
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        self._opener = urllib.request.build_opener(*handlers)
        self._folder = tempfile.TemporaryDirectory(prefix="etcd-")
        self._data, self._log = Path(self._folder.name, "data"), Path(self._folder.name, "log")
        self._child = None

    def start(self):
        peer = "unix://peer:0"  # a socket in its folder, since it has no peers
        command = [*(self._host.prefix if self._host else ()), self._program]
        command += [f"--data-dir={self._data}", "--logger=zap", "--log-level=warn"]
        command += [f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        command += [f"--initial-cluster=default={peer}", "--unsafe-no-fsync"]
        command += ["--heartbeat-interval=10", "--election-timeout=100", *self._flags]
        environment = {name: value for name, value in os.environ.items() if "ETCD" not in name}
        with self._log.open("a") as log:
            self._child = ChildProcess(
                command,
                cwd=self._folder.name,
                env=environment,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        wait_until(self._is_ready, "etcd")

    def kill(self):
        if self._child:
            self._child.end(0)
            self._child = None

    @property
    def process(self):
        return psutil.Process(self._child.popen.pid)

    def wipe(self):
        """For one that has been killed."""
        shutil.rmtree(self._data)

    def call(self, path, **body):
        """A request to the JSON gateway, from etcd's own host."""
        url = f"{self.url}/v3/{path}"
        if self._host:
            return json.loads(self._host.fetch(url, body))
        with self._opener.open(url, json.dumps(body).encode(), timeout=PATIENCE) as response:
            return json.load(response)

    def entries(self):
        """Every key, as text, with its value."""
        found = self.call("kv/range", key=_encoded("\0"), range_end=_encoded("\0")).get("kvs", [])
        return {
            base64.b64decode(entry["key"]).decode(): base64.b64decode(entry.get("value", ""))
            for entry in found
        }

    def put(self, key, value):
        self.call("kv/put", key=_encoded(key), value=_encoded(value))

    def delete(self, key):
        self.call("kv/deleterange", key=_encoded(key))

    def _is_ready(self):
        assert self._child.popen.poll() is None, self._log.read_text()
        try:
            return self.call("maintenance/status").get("leader")
        except (OSError, AssertionError):
            return False

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()
