"""However a server is named, started or detached, it serves."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support.clients import fetch, health, text_of
from support.processes import (
    HOSTLESS,
    Command,
    Engine,
    Frontend,
    Serve,
    after_shell,
    free_port,
    wait_until,
)

pytestmark = pytest.mark.slow


class ServeAnyName(Serve):
    def __init__(self, name, **options):
        Command.__init__(self, "serve", "--port", 0, "--", name, **options)


def model_names(server):
    return [card["id"] for card in fetch(server, "/v1/models")[1]["data"]]


@pytest.mark.parametrize(
    "name", ['it\'s "my" $(model) `x`! \\ é 模型', "--a_model", os.fsdecode(b"latin-\xe9")]
)
def test_the_printed_curl_line_works_in_a_shell_whatever_the_folder(tmp_path, name):
    write_tiny_model(tmp_path / name, max_position_embeddings=64)
    with ServeAnyName(name, cwd=tmp_path, env={"LC_ALL": "C"}) as server:
        (line,) = re.findall(r"^ +(curl .*)$", server.output(), re.MULTILINE)
        pasted = subprocess.run(
            line, shell=True, capture_output=True, check=True, env={"PATH": os.environ["PATH"]}
        )
    reply = json.loads(pasted.stdout)
    assert reply["model"] == name.encode(errors="replace").decode()
    assert reply["usage"]["completion_tokens"] > 0


def answers(server):
    with suppress(ConnectionRefusedError):
        return health(server) == 200


@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", ">/dev/full 2>&1"])
@pytest.mark.parametrize("layout", ["serve", "halves"])
def test_closed_or_unwritable_standard_streams_do_no_harm(tiny_model, layout, redirection):
    launcher = after_shell(f"unset PYTHONUNBUFFERED; exec {redirection}")
    port, listen = free_port(), free_port()
    if layout == "serve":
        commands = [Serve(tiny_model, "--port", port, launcher=launcher)]
    else:
        commands = [
            Frontend(listen, "--port", port, launcher=launcher),
            Engine(tiny_model, "--listen", listen, launcher=launcher),
        ]
    with ExitStack() as stack:
        for command in commands:
            stack.push(command)
        server = SimpleNamespace(url=f"http://127.0.0.1:{port}")
        wait_until(lambda: answers(server), "the server")
        assert text_of(server)
        for command in commands:
            command.process.terminate()
            assert command.finish() == 0


def test_halves_that_start_together_share_a_new_key_file_and_the_engines_name(tiny_model, tmp_path):
    env, listen = {"HOSTLESS_CLUSTER_KEY": "", "XDG_CONFIG_HOME": tmp_path}, free_port()
    frontend = Frontend(listen, env=env)
    with Engine(tiny_model, "--listen", listen, "--served-model-name", "a", env=env), frontend:
        assert model_names(frontend) == ["a"]
        with Frontend(listen, "--served-model-name", "b", "c", env=env) as second:
            assert model_names(second) == ["b", "c"]
            assert text_of(second) == text_of(frontend)
    assert os.listdir(tmp_path / "hostless") == ["cluster.key"]


def test_the_default_threads_follow_the_affinity(tiny_model):
    launcher = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *HOSTLESS]
    with Engine(tiny_model, launcher=launcher) as engine:
        assert ", 1 thread)" in engine.output()


def test_a_frontend_lifts_a_low_limit_on_open_files(tiny_model):
    with Serve(tiny_model, launcher=after_shell("ulimit -Sn 256")) as server:
        soft, hard = server.tree[0].rlimit(psutil.RLIMIT_NOFILE)
        assert soft == hard


def test_the_frontend_of_serve_imports_no_numpy_torch_or_model_code(tiny_model):
    with Serve(tiny_model, launcher=[sys.executable, "-X", "importtime", *HOSTLESS[1:]]) as server:
        assert text_of(server)
        modules = re.findall(r"^import time:.*\| +(\S+)$", server.output(), re.MULTILINE)
    assert "hostless.frontends.routes" in modules
    heavy = r"numpy|torch|triton|cuda|transformers|hostless\.(kernels|gpu_runtime\.(models|cpu))"
    assert [module for module in modules if re.match(heavy, module)] == []
