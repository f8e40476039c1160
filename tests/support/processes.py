"""The real `hostless` commands, as context managers."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil

from support.links import KEY, connected

HOSTLESS = [sys.executable, "-P", "-m", "hostless.cli"]
PATIENCE = 120


def wait_until(condition, what="the condition", timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def after_shell(setup):
    """A `launcher` that runs a line of shell first, such as `ulimit`."""
    return ["sh", "-c", f'{setup}; exec "$@"', "sh", *HOSTLESS]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def frozen(*processes):
    for process in processes:
        process.suspend()
        wait_until(lambda p=process: p.status() == psutil.STATUS_STOPPED, "a process to stop")
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def _command_line(launcher, words):
    """An engine stays on the CPU whatever the machine has, unless `words` name a device."""
    first, rest = [*map(str, words[:1])], [*map(str, words[1:])]
    device = ["--device=cpu"] if first in (["serve"], ["engine"]) else []
    return [*launcher, *first, *device, *rest]


def run_hostless(*words, env=None, launcher=HOSTLESS, **options):
    """Runs a command that is expected to end by itself."""
    return subprocess.run(
        _command_line(launcher, words),
        env=os.environ | KEY.environment() | (env or {}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )


class Command:
    """Starts at once. Entering it waits until it is ready; leaving ends it and all it started."""

    ready = None

    def __init__(self, *words, env=None, launcher=HOSTLESS, cwd=None):
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115
        with open(self._log.name, "a") as output:
            self.process = subprocess.Popen(
                _command_line(launcher, words),
                cwd=cwd,
                env=os.environ | KEY.environment() | (env or {}),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.tree = [psutil.Process(self.process.pid)]

    def output(self):
        self._log.seek(0)
        return self._log.read()

    def finish(self):
        """Waits for it and all that it started to end by themselves. Returns its exit status."""
        status = self.process.wait(PATIENCE)
        wait_until(lambda: all(map(gone, self.tree)), "its children to exit", timeout=20)
        assert "Traceback" not in self.output()
        return status

    def __enter__(self):
        try:
            wait_until(lambda: self.ready.search(self.output()) or self.process.poll() is not None)
            match = self.ready.search(self.output())
            assert match, self.output()
        except BaseException:
            self.__exit__()
            raise
        self._announced = match[1]
        self.tree += self.tree[0].children(recursive=True)
        return self

    def __exit__(self, *_):
        for process in self.tree:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        self.process.wait(PATIENCE)
        print(self.output())  # pytest shows it if the test failed
        self._log.close()


class HasDevice(Command):
    @property
    def host(self):
        return self.tree[-2]

    @property
    def device(self):
        return self.tree[-1]


class HasUrl(Command):
    ready = re.compile(r"Serving at (\S+)\. ")

    @property
    def url(self):
        return self._announced


class Serve(HasUrl, HasDevice):
    def __init__(self, model, *flags, **options):
        super().__init__("serve", model, "--port", 0, *flags, **options)


class Engine(HasDevice):
    ready = re.compile(r"Engine ready at (\S+)\n")

    def __init__(self, model, *flags, **options):
        super().__init__("engine", model, "--listen", "127.0.0.1:0", *flags, **options)

    @property
    def address(self):
        return self._announced

    def status(self):
        """Read over a connection of its own, so the host must be running."""

        async def read():
            async with connected(self.address) as link:
                return link.status()

        return asyncio.run(read())


class Frontend(HasUrl):
    def __init__(self, engine, *flags, **options):
        address = getattr(engine, "address", engine)
        super().__init__("frontend", "--engine", address, "--port", 0, *flags, **options)


class Pool(Command):
    ready = re.compile(r"Pool ready at (\S+)\n")

    def __init__(self, *flags, **options):
        super().__init__("pool", "--listen", "127.0.0.1:0", *flags, **options)

    @property
    def address(self):
        return self._announced
