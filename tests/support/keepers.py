"""A machine of a cluster, reached through the real `hostless node`."""

import asyncio
import os
import sys
from contextlib import suppress

import psutil

from hostless.cluster.file.etcd import etcd_arguments
from hostless.cluster.node.caller import Node, node_words
from hostless.cluster.node.messages import Assignment, Duty, Logs, Start, Status
from hostless.nic.address import LOOPBACK, Address
from support.processes import HOSTLESS, PATIENCE, free_port, gone, wait_until

SECRET = "the key that nobody may see"


def local_address():
    return Address(LOOPBACK, free_port())


def listener(name, *flags, **fields):
    """An engine or a pool."""
    kind, address = name.partition("-")[0], str(local_address())
    arguments = (kind, f"--listen={address}", *map(str, flags))
    return Duty(name, kind, arguments, address, listens=(address,), **fields)


def pool(name="pool-0", *flags):
    return listener(name, "--memory=1MiB", *flags)


def frontend(*flags, **fields):
    address = local_address()
    arguments = ("frontend", f"--port={address.port}", *flags)
    return Duty(
        "frontend-0", "frontend", arguments, str(address), listens=(str(address),), **fields
    )


def etcd():
    address = local_address()
    arguments = tuple(etcd_arguments(address, address, free_port()))
    return Duty("etcd", "etcd", arguments, str(address), listens=(str(address),))


def stand_in_etcd(folder, script):
    """A role that starts in no time: a healthy server, after `script`. Also gives its variables."""
    program = folder / "etcd"
    # Not the virtualenv's link: a space in the checkout's path would cut this line short.
    program.write_text(
        f"#!{os.path.realpath(sys.executable)} -SE\n"
        "import os, signal, socket, sys\n"
        f"{script}\n"
        "server = socket.create_server(('127.0.0.1', int(sys.argv[1])))\n"
        "while True:\n"
        "    with server.accept()[0] as client:\n"
        "        client.recv(4096)\n"
        "        client.send(b'HTTP/1.0 200 OK\\r\\n\\r\\n')\n"
    )
    program.chmod(0o755)
    address = local_address()
    return Duty("etcd", "etcd", (str(address.port),), str(address)), {"PATH": str(folder)}


class Machine:
    """Leaving it kills whatever has its state folder in the environment."""

    def __init__(self, home, name="n1", env=None):
        self.home = home
        self.folder = home / "hostless/clusters/trial" / name
        self.env = os.environ | {"XDG_STATE_HOME": str(home)} | (env or {})
        self.node = Node(name, [*HOSTLESS, *node_words("trial", name)], self.env)

    def replies(self, request):
        async def collect():
            return [reply async for reply in self.node.ask(request, PATIENCE)]

        return asyncio.run(collect())

    def ask(self, request):
        return self.replies(request)[-1]

    def start(self, *duties, launch_id="first", confirm_seconds=600, **fields):
        return self.ask(Start(Assignment(launch_id, duties, **fields), SECRET, confirm_seconds))

    def role(self, name):
        return next(role for role in self.ask(Status()).roles if role.name == name)

    def log(self, *roles):
        return [line for chunk in self.replies(Logs(roles, 1000)) for line in chunk.lines]

    def processes(self):
        def is_ours(process):
            with suppress(psutil.Error):
                return process.environ().get("XDG_STATE_HOME") == str(self.home)

        return [each for each in psutil.process_iter() if is_ours(each) and not gone(each)]

    def await_no_process(self):
        wait_until(lambda: not self.processes(), "all processes to end", timeout=30)

    def remains(self):
        """Besides logs."""
        names = {path.name for path in self.folder.iterdir()}
        return names - {"logs", "logs.previous", "keeper.lock"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for path in sorted(self.folder.glob("logs/*.log")):
            print(path.name, path.read_text(), sep="\n")  # pytest shows it if the test failed
