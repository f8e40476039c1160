"""A stop signal lets running requests finish, exits with status 0 and leaves nothing behind."""

import os
import pty
import signal
import termios
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.clients import Stream, complete, health, text_of
from support.processes import (
    HOSTLESS,
    Engine,
    Frontend,
    Serve,
    after_shell,
    free_port,
    frozen,
    wait_until,
)

pytestmark = pytest.mark.slow

LONG_ENOUGH = 5000  # tokens that outlast the moment which a test needs to freeze the device


def to_group(number):
    return lambda command: os.killpg(command.process.pid, number)


def to_all_children_first(command):
    for process in reversed(command.tree):
        process.terminate()


WAYS = {
    "Ctrl-C": to_group(signal.SIGINT),
    "SIGHUP": to_group(signal.SIGHUP),
    "SIGTERM": lambda command: command.process.terminate(),
    "systemd": to_all_children_first,
}


def started(start, command, *flags):
    """The command that is to be stopped, and all that runs."""
    if command == "engine":
        running = start("halves", engine=flags)
        return running.engine, running
    running = start("serve" if command == "serve" else "halves", frontend=flags)
    return running.frontend, running


def await_stopping(command):
    wait_until(lambda: "Stopping" in command.output(), "the signal to be handled")


def finishes_its_request(command, running, send):
    with Stream(running.frontend, LONG_ENOUGH) as stream:
        with frozen(running.engine.device):
            send(command)
            await_stopping(command)
            time.sleep(0.2)
            assert command.process.poll() is None
        assert stream.ending() == "length"
    assert command.finish() == 0
    assert "ERROR" not in command.output()


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *[("serve", way) for way in WAYS],
        *[("engine", way) for way in ("Ctrl-C", "SIGHUP", "systemd")],
        *[("frontend", way) for way in ("Ctrl-C", "SIGTERM")],
    ],
)
def test_a_running_request_finishes(start, name, way):
    finishes_its_request(*started(start, name), WAYS[way])


@pytest.mark.parametrize("name", ["serve", "engine"])
def test_two_signals_at_once_count_as_one(start, name):
    def send_both(command):
        with frozen(command.tree[0]):
            command.process.send_signal(signal.SIGTERM)
            command.process.send_signal(signal.SIGHUP)

    finishes_its_request(*started(start, name), send_both)


@pytest.mark.parametrize("name", ["serve", "engine", "frontend"])
@pytest.mark.parametrize("cut_by", ["the time limit", "a second signal"])
def test_new_requests_are_refused_and_an_endless_one_is_cut_off(start, name, cut_by):
    limit = 2 if cut_by == "the time limit" else 1000
    command, running = started(start, name, "--shutdown-timeout", limit)
    with Stream(running.frontend) as stream:
        WAYS["Ctrl-C"](command)
        wait_until(lambda: health(running.frontend) == 503, "the shutdown to begin")
        assert complete(running.frontend)[0] == 503
        if cut_by == "a second signal":
            time.sleep(0.3)
            WAYS["Ctrl-C"](command)
        assert ("has stopped" if name == "engine" else "shutting down") in stream.ending()
    assert command.finish() == 0


@pytest.mark.parametrize(
    ("name", "role"), [("serve", "host"), ("serve", "device"), ("engine", "device")]
)
def test_a_frozen_process_does_not_hold_up_the_exit(start, name, role):
    command, running = started(start, name, "--shutdown-timeout", 0.5)
    with Stream(running.frontend):
        getattr(command, role).suspend()
        command.process.terminate()
        assert command.finish() == 0


@pytest.mark.parametrize("name", ["serve", "engine", "frontend"])
@pytest.mark.parametrize("library", ["_decimal", "_native", "zmq"])
def test_a_signal_while_imports_run_exits_quietly(long_model, name, library):
    """Each library is loaded at another stage; `_decimal` before the flags are read."""
    command = {
        "serve": lambda: Serve(long_model),
        "engine": lambda: Engine(long_model),
        "frontend": lambda: Frontend(free_port()),
    }[name]()
    with ExitStack() as stack:
        stack.push(command)
        maps = Path(f"/proc/{command.process.pid}/maps")
        while library not in maps.read_text():
            assert command.process.poll() is None
            time.sleep(0.001)
        command.tree += command.tree[0].children(recursive=True)
        WAYS["SIGTERM" if library == "_native" else "Ctrl-C"](command)
        assert command.finish() == 0
        assert "Error" not in command.output()


@pytest.mark.parametrize("kind", [Serve, Engine])
def test_a_signal_while_the_model_loads_exits_quietly(resized, kind):
    model = resized(hidden_size=1024, intermediate_size=4096, num_hidden_layers=24)
    command = kind(model, "--load-format", "dummy", "--threads", 1)
    with ExitStack() as stack:
        stack.push(command)
        if kind is Serve:
            command.tree += wait_until(command.tree[0].children, "the host to start")
        maps = Path(f"/proc/{command.tree[-1].pid}/maps")
        wait_until(lambda: "weights" in maps.read_text(), "the loading")
        WAYS["Ctrl-C"](command)
        assert command.finish() == 0
        assert command.output() == ""


def test_a_signal_ends_the_wait_for_an_engine():
    frontend = Frontend(free_port())
    with ExitStack() as stack:
        stack.push(frontend)
        wait_until(lambda: "Waiting for the engine" in frontend.output())
        frontend.process.terminate()
        assert frontend.finish() == 0


def test_under_nohup_a_hang_up_is_ignored(long_model):
    with Serve(long_model, launcher=["nohup", *HOSTLESS]) as server:
        WAYS["SIGHUP"](server)
        time.sleep(0.3)
        assert text_of(server)


def test_stopping_and_continuing_the_whole_job_loses_no_request(start):
    server = start(
        "serve", engine=["--frontend-timeout", 2], frontend=["--device-timeout", 2]
    ).frontend
    with Stream(server, LONG_ENOUGH) as stream:
        with frozen(*reversed(server.tree)):
            time.sleep(3)
        assert stream.ending() == "length"


class Terminal:
    """Runs `serve` with a pseudo-terminal as its controlling terminal."""

    def __init__(self):
        master, self._slave = pty.openpty()
        self.keys = open(master, "r+b", buffering=0)  # noqa: SIM115
        os.set_blocking(master, False)
        termios.tcsetwinsize(master, (24, 80))
        # A session's leader acquires the first terminal that it opens.
        self.launcher = after_shell(f"exec 0<>{os.ttyname(self._slave)} 2>&0")
        self._shown = b""

    def screen(self):
        self._shown += self.keys.read(65536) or b""
        return self._shown.decode(errors="replace")

    def close(self):
        self.keys.close()
        os.close(self._slave)


@pytest.mark.parametrize("action", ["type Ctrl-C", "close the window"])
def test_on_a_terminal_a_running_request_finishes(long_model, action):
    with (
        closing(Terminal()) as terminal,
        Serve(long_model, "--threads", 1, launcher=terminal.launcher) as server,
        Stream(server, LONG_ENOUGH) as stream,
    ):
        assert "Loading weights" in terminal.screen()
        with frozen(server.device):
            if action == "type Ctrl-C":
                terminal.keys.write(b"\x03")
            else:
                terminal.keys.close()
            wait_until(lambda: health(server) == 503, "the shutdown to begin")
        assert stream.ending() == "length"
        assert server.finish() == 0
        assert terminal.keys.closed or "Traceback" not in terminal.screen()
