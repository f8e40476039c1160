"""Downloads from a mock Hub on loopback. Each load is a new process, as the Hub's client reads its
settings on import."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import termios
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hostless.testbed.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow

NAME = "owner/tiny"
COMMIT = "c0" * 20
SHARDS = {f"model-0000{n}-of-00002.safetensors" for n in (1, 2)}
SMALL = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
LOAD = """
import sys
from hostless.errors import HostlessError
from hostless.gpu_runtime.models.load import load_model
try:
    model = load_model(sys.argv[1], load_format=sys.argv[2])
except HostlessError as error:
    sys.exit(str(error))
print(model.text.end_ids, *{"huggingface_hub", "tokenizers", "torch"} & sys.modules.keys())
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append((self.command, path))
        name = path.partition(f"/{NAME}/resolve/{COMMIT}/")[2]
        if hub.silent:
            hub.closing.wait(60)
        elif path.startswith(f"/api/models/{NAME}") and "listing" not in hub.failures:
            files = [str(file.relative_to(hub.folder)) for file in hub.folder.rglob("*.*")]
            siblings = [{"rfilename": file} for file in files]
            self.reply(200, json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode())
        elif name and name not in hub.failures:
            self.reply(200, (hub.folder / name).read_bytes())
        else:
            status, code = hub.failures.get(name or "listing", (401, "RepoNotFound"))
            self.reply(status, b"<html>", code)

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body, error_code=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error_code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class MockHub(ThreadingHTTPServer):
    def __init__(self, scratch):
        super().__init__(("127.0.0.1", 0), Handler)
        self.scratch = scratch
        self.folder = write_tiny_model(scratch / "served", shards=2)
        self.cached = scratch / "home/hub/models--owner--tiny"
        self.requests, self.failures = [], {}
        self.silent, self.closing = False, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def run(self, name=NAME, load_format="auto", stderr=subprocess.PIPE, **settings):
        self.requests.clear()
        environment = {
            "PATH": os.environ["PATH"],
            "HF_HOME": str(self.scratch / "home"),
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            **settings,
        }
        command = [sys.executable, "-c", LOAD, name, load_format]
        return subprocess.run(
            command,
            env=environment,
            cwd=self.scratch,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=120,
        )

    def load(self, **options):
        result = self.run(**options)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def refusal(self, **options):
        result = self.run(**options)
        assert result.returncode == 1
        assert "Traceback" not in result.stderr
        return result.stderr.splitlines()[-1]

    def downloaded(self):
        paths = (path for method, path in self.requests if method == "GET" and "/resolve/" in path)
        return {path.partition(f"{COMMIT}/")[2] for path in paths}


@pytest.fixture
def hub(tmp_path):
    server = MockHub(tmp_path)
    yield server
    server.close()


def test_only_what_is_needed_is_downloaded_and_only_once(hub):
    for spare in ("onnx/model.onnx", "original/model.safetensors", "consolidated.safetensors"):
        (hub.folder / spare).parent.mkdir(exist_ok=True)
        (hub.folder / spare).write_text("spare")
    hub.load(load_format="dummy")
    assert hub.downloaded() == SMALL
    assert "model-00002" in hub.run().stderr
    assert hub.downloaded() == SHARDS | {"model.safetensors.index.json"}
    assert hub.load(name=f"{NAME}/") == "(2,)"  # and no heavy import
    assert hub.requests == []


def test_a_terminal_shows_progress_bars(hub):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        hub.load(stderr=stderr)
        os.set_blocking(screen, False)
        assert b"100%" in shown.read(4096)


def test_an_unfinished_download_is_finished(hub):
    last = max(SHARDS)
    hub.failures[last] = (400, "")
    assert "HTTP 400" in hub.refusal()
    assert "not fully downloaded" in hub.refusal(HF_HUB_OFFLINE="1")
    hub.failures.clear()
    hub.load()
    assert hub.downloaded() == {last}


def test_a_small_file_that_another_client_left_out_is_fetched(hub, edit):
    shutil.copytree(hub.folder, hub.cached / "snapshots" / COMMIT)
    (hub.cached / "refs").mkdir()
    (hub.cached / "refs/main").write_text(COMMIT)
    assert hub.load(HF_HUB_OFFLINE="1").startswith("(2,)")
    (hub.cached / "snapshots" / COMMIT / "generation_config.json").unlink()
    edit(hub.folder / "generation_config.json", eos_token_id=9)
    assert hub.load().startswith("(2, 9)")


def test_the_client_s_own_list_of_files_settles_what_is_absent(hub):
    shutil.copytree(hub.folder, hub.cached / "snapshots" / COMMIT)
    tree = {"format_version": 1, "files": {path.name: {} for path in hub.folder.iterdir()}}
    for name, text in {"refs/main": COMMIT, f"trees/{COMMIT}.json": json.dumps(tree)}.items():
        (hub.cached / name).parent.mkdir()
        (hub.cached / name).write_text(text)
    assert (hub.load(), hub.requests) == ("(2,)", [])
    (hub.cached / "snapshots" / COMMIT / "generation_config.json").unlink()
    assert "not fully downloaded" in hub.refusal(HF_HUB_OFFLINE="1")


def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(hub, edit):
    edit(hub.folder / "config.json", architectures=["GPT2LMHeadModel"])
    assert "GPT2LMHeadModel" in hub.refusal()
    assert hub.downloaded() == {"config.json"}


@pytest.mark.parametrize(
    ("failures", "words"),
    [
        ({"listing": (401, "RepoNotFound")}, "check the spelling"),
        ({"config.json": (403, "GatedRepo")}, "is gated"),
        ({"listing": (503, "")}, "HTTP 503"),
        ({"listing": (200, "")}, "check the network"),
    ],
)
def test_each_answer_of_the_hub_has_its_line(hub, failures, words):
    hub.failures = failures
    assert words in hub.refusal()


def test_a_silent_or_absent_hub_is_given_up_on(hub):
    hub.silent = True
    assert "Timeout" in hub.refusal()
    hub.close()
    assert "cannot download owner/tiny from http://127.0.0.1" in hub.refusal()


def test_a_cache_that_cannot_be_written_is_named(hub):
    (hub.scratch / "home").touch()
    assert "set HF_HOME" in hub.refusal()


def test_deleting_the_damaged_file_that_the_message_names_mends_the_cache(hub):
    hub.load()
    blob = (hub.cached / "snapshots" / COMMIT / max(SHARDS)).resolve()
    os.truncate(blob, 5000)
    assert f"delete {blob} " in hub.refusal()
    blob.unlink()
    hub.load()
    assert hub.downloaded() == {max(SHARDS)}


def test_a_tool_template_comes_with_the_model_and_is_never_asked_for_alone(hub):
    name = "additional_chat_templates/tool_use.jinja"
    (hub.folder / name).parent.mkdir()
    for template in (name, "chat_template.jinja"):
        (hub.folder / template).write_text("text")
    hub.load()
    (hub.cached / "snapshots" / COMMIT / name).unlink()
    hub.load()
    assert not hub.requests
