"""`hostless testbed soft-gpu` and `hostless testbed tiny-model`."""

import json
import os
import sys

import pytest

from hostless.testbed.tiny_models import write_tiny_model
from support.processes import run_hostless
from support.soft_gpu import built

pytestmark = pytest.mark.slow

DESCRIBE = """
import os
from hostless.gpu_runtime.cuda.driver import Gpu
with Gpu() as gpu:
    chip = gpu.chip
    print(os.getpid(), chip.capability, chip.multiprocessors, chip.shared_bytes, *gpu.memory_info())
"""
INITIALIZE = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
NO_DEVICE = 100


def on_soft_gpu(*words, visible="0", **options):
    built()  # which may take longer than a command is given
    variables = {"CUDA_VISIBLE_DEVICES": visible}
    return run_hostless("testbed", "soft-gpu", *words, env=variables, **options)


def refusal(result):
    (line,) = result.stderr.splitlines()
    assert result.returncode != 0
    return line


def test_flags_choose_the_gpu_and_the_log_has_each_call(tmp_path):
    flags = ["--capability", 80, "--multiprocessors", 2, "--memory", "64M", "--call-log", "a log"]
    command = ["sh", "-c", 'cd /; exec "$@"', "sh", sys.executable, "-c", DESCRIBE]
    pid, *figures = on_soft_gpu(*flags, "--", *command, cwd=tmp_path).stdout.split()
    assert [*map(int, figures)] == [80, 2, 163 * 1024, 2**26, 2**26]
    lines = (tmp_path / "a log").read_text().splitlines()
    assert lines[0] == f"{pid} cuInit"
    last = ["cuMemGetInfo", "cuStreamDestroy", "cuDevicePrimaryCtxRelease"]
    assert lines[-3:] == [f"{pid} {name}" for name in last]


def test_the_command_gets_its_words_untouched_and_gives_its_status():
    words = ["--max_model_len", "--", "--seed", "a b", "$HOME", "", "é"]
    result = on_soft_gpu("--", "sh", "-c", 'printf "%s\\n" "$@"; exit 7', "sh", *words)
    assert (result.returncode, result.stdout.splitlines()) == (7, words)


@pytest.mark.parametrize(
    ("devices", "visible", "status"),
    [(0, "0", NO_DEVICE), (1, "", NO_DEVICE), (1, "1", NO_DEVICE), (2, "1", 0)],
)
def test_a_gpu_may_be_absent_or_hidden(devices, visible, status):
    words = ["--devices", devices, "--", sys.executable, "-c", INITIALIZE]
    assert on_soft_gpu(*words, visible=visible).stdout == f"{status}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "No command was given"),
        (["--", "no-such-command"], "Cannot run no-such-command"),
        (["--capability", 70, "--", "true"], "invalid choice"),
        (["--call-log", "absent/log", "--", "true"], "give --call-log another file"),
    ],
)
def test_bad_input_gets_one_line(words, message, tmp_path):
    assert message in refusal(on_soft_gpu(*words, cwd=tmp_path))


def test_a_tiny_model_replaces_only_an_earlier_one(tmp_path):
    folder = tmp_path / "new/my model, é"
    for architecture in ("llama", "qwen3"):
        result = run_hostless("testbed", "tiny-model", folder, "--architecture", architecture)
        assert result.returncode == 0
        assert json.loads((folder / "config.json").read_text())["model_type"] == architecture
    assert "chat_template" in (folder / "tokenizer_config.json").read_text()

    (folder / "notes.txt").touch()
    for taken in (folder, write_tiny_model(tmp_path / "somebody's model")):
        config = (taken / "config.json").read_text()
        assert "holds other files" in refusal(run_hostless("testbed", "tiny-model", taken))
        assert (taken / "config.json").read_text() == config


def test_a_tiny_model_needs_a_folder_and_a_known_architecture(tmp_path):
    (tmp_path / "file").touch()
    assert "name another folder" in refusal(
        run_hostless("testbed", "tiny-model", tmp_path / "file")
    )
    result = run_hostless("testbed", "tiny-model", tmp_path / "new", "--architecture", "gpt2")
    assert "choose one of llama" in refusal(result)
    assert os.listdir(tmp_path) == ["file"]
