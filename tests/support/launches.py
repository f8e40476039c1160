"""A cluster file with the commands that take it, and what must hold by every via."""

import json
import os
import re
import signal
import subprocess
import urllib.request
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import psutil

from hostless.cluster.launch.record import RecordFile
from support.etcd import need_etcd
from support.processes import HOSTLESS, PATIENCE, Command, free_port, gone, run_hostless, wait_until

SECRET = "d41f0c6b7e2a9358-the-key-of-these-launches"


def toml(*tables, **top):
    """Each table is its header and a dict. JSON's values are also TOML's."""
    lines = []
    for header, values in [("", top), *tables]:
        lines += [header, *(f"{k} = {json.dumps(v, default=str)}" for k, v in values.items())]
    return "\n".join(lines) + "\n"


def etcd(**keys):
    return "[etcd]", {"port": free_port(), "peer-port": free_port(), **keys}


def frontend(**keys):
    return "[[frontend]]", {"port": free_port(), **keys}


def engine(**keys):
    return "[[engine]]", {"port": free_port(), "device": "cpu", "threads": 1, **keys}


def pool(**keys):
    return "[[pool]]", {"port": free_port(), "memory": "16MiB", **keys}


def fetch(url, body=None):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as response:
        return json.load(response)


class Launcher:
    """Leaving it kills whatever is left of the cluster. Logs are looked for under `folder`."""

    def __init__(self, folder, via, *, env=None, launcher=HOSTLESS, client=nullcontext):
        """HTTP requests are made within `client()`."""
        need_etcd()
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.via, self.file = folder, via, folder / "cluster.toml"
        self._client = client
        own = {"XDG_STATE_HOME": f"{folder}/state", "XDG_CONFIG_HOME": f"{folder}/config"}
        self.env = own | {"HOSTLESS_CLUSTER_KEY": SECRET} | (env or {})
        self._options = {"env": self.env, "launcher": launcher}
        self.mark = RecordFile(self.file).cluster_name("")
        self.seen = {}  # every process of the cluster so far, with its command line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.processes()
        for process in self.seen:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def write(self, text):
        self.file.write_text(text)

    def run(self, command, *words):
        result = run_hostless(command, self.file, *words, **self._options)
        print(f"$ {command} {words}\n{result.stdout}{result.stderr}")  # shown if the test fails
        assert "Traceback" not in result.stderr
        assert SECRET not in result.stdout + result.stderr
        return result

    def start(self, command, *words):
        """A `Command`, to be left and never entered."""
        return Command(command, self.file, *words, **self._options)

    def launch(self, *words):
        """Looks at its processes as it goes."""
        line = [*self._options["launcher"], "launch", self.file, "--via", self.via, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(line, env=os.environ | self.env, **pipes) as process:

            def output():
                self.processes()
                with suppress(subprocess.TimeoutExpired):
                    return process.communicate(timeout=0.3)

            try:
                stdout, stderr = wait_until(output, "the launch", 2 * PATIENCE)
            finally:
                process.kill()
        print(f"$ launch\n{stdout}{stderr}")
        assert "Traceback" not in stderr
        assert SECRET not in stdout + stderr
        return subprocess.CompletedProcess(line, process.returncode, stdout, stderr)

    def up(self):
        """Returns the URLs."""
        result = self.launch()
        assert result.returncode == 0
        return result.stdout.split()

    def status(self):
        """The exit status, and the table's rows by role."""
        result = self.run("status")
        rows = [re.split(r"  +", line) for line in result.stdout.partition("\n\n")[0].splitlines()]
        names = [name.lower() for name in rows[0]]
        roles = {row[0]: SimpleNamespace(**dict(zip(names, row, strict=False))) for row in rows[1:]}
        return result.returncode, roles

    def complete(self, url, **fields):
        body = {"prompt": "Hello", "max_tokens": 4, "ignore_eos": True} | fields
        with self._client():
            reply = fetch(f"{url}/v1/completions", body)
        assert reply["usage"]["completion_tokens"] == 4
        return reply

    def processes(self):
        """Those that run now: keepers, the calls to them, and their descendants."""
        every = {p.pid: (p, p.info) for p in psutil.process_iter(["ppid", "cmdline"])}
        ours = [pid for pid, (_, info) in every.items() if self.mark in str(info["cmdline"])]
        for parent in ours:
            ours += [
                pid for pid, (_, i) in every.items() if i["ppid"] == parent and pid not in ours
            ]
        for process, info in map(every.get, ours):
            self.seen.setdefault(process, set()).update(info["cmdline"] or ())
        return [process for process in self.seen if not gone(process)]

    def keeper_of(self, role):
        return psutil.Process(int(self.status()[1][role].pid)).parent()


def check_key_is_hidden(launcher):
    assert launcher.seen
    assert SECRET not in str(list(launcher.seen.values()))
    files = [path for path in launcher.folder.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def check_nothing_is_left(launcher):
    wait_until(lambda: not launcher.processes(), "the cluster's processes to end", timeout=20)
    kept = launcher.folder.rglob(f"clusters/*{launcher.mark}/*/*")
    assert [path for path in kept if path.is_socket() or path.name == "etcd"] == []


def check_up(launcher):
    """Launches it, and returns its URLs."""
    result = launcher.launch()
    assert result.returncode == 0
    urls = result.stdout.splitlines()
    assert urls
    for url in urls:
        launcher.complete(url)
    status, roles = launcher.status()
    assert status == 0
    assert {role.state for role in roles.values()} == {"ready"}
    for name in roles:
        assert f"{name} is ready on {roles[name].machine}" in result.stderr
        assert (f"{name} answered" in result.stderr) == name.startswith(("engine", "frontend"))
    assert "\x1b" not in result.stderr
    assert "\r" not in result.stderr
    return urls


def check_second_launch_is_refused(launcher, url):
    before = {name: role.pid for name, role in launcher.status()[1].items()}
    again = launcher.launch()
    assert (again.returncode, again.stdout) == (1, "")
    assert f"is already up at {url}" in again.stderr
    assert {name: role.pid for name, role in launcher.status()[1].items()} == before
    launcher.complete(url)


def check_crashed_role_restarts(launcher, name, url):
    os.kill(int(launcher.status()[1][name].pid), signal.SIGKILL)

    def is_back():
        status, roles = launcher.status()
        return status == 0 and roles[name].restarts == "1"

    def answers():
        with suppress(OSError):
            return launcher.complete(url)

    wait_until(is_back, f"{name} to restart")
    wait_until(answers, "an answer")


def check_down(launcher):
    launcher.processes()
    down = launcher.run("down")
    assert (down.returncode, down.stdout) == (0, "The cluster is down.\n")
    check_nothing_is_left(launcher)
    check_key_is_hidden(launcher)
    assert launcher.status() == (3, {})
    assert launcher.run("down").returncode == 0


def check_life_cycle(launcher):
    urls = check_up(launcher)
    check_second_launch_is_refused(launcher, urls[0])
    launcher.write("this is [no longer TOML")
    logs = launcher.run("logs")
    assert logs.returncode == 0
    assert "engine-0 | Engine ready at" in logs.stdout
    assert "frontend-0 | Serving at" in logs.stdout
    check_down(launcher)


def check_failed_launch(launcher, role, in_its_log):
    """Of a file in which that role cannot start."""
    result = launcher.launch()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"The log of {role} on " in result.stderr
    assert re.search(rf"^  \| .*{re.escape(in_its_log)}", result.stderr, re.MULTILINE)
    assert result.stderr.splitlines()[-1].startswith(f"hostless: {role} failed on ")
    check_nothing_is_left(launcher)
    check_key_is_hidden(launcher)
    assert launcher.status() == (3, {})
