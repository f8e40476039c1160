"""Builds an sdist of the tracked files and a wheel from that, and uses it far from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from hostless.gpu_runtime.cuda.loops.cubin import headers
from hostless.gpu_runtime.options import LOOPS
from support.clients import text_of
from support.processes import Serve

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

CHECKOUT = Path(__file__).parents[2]


def run(*words, cwd):
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("build")
    source = scratch / "source"
    for name in run("git", "ls-files", "-z", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)
    # By default it makes the wheel from the sdist, each in an environment of its own.
    strict = "--config-setting=cmake.define.HOSTLESS_WERROR=ON"
    run(sys.executable, "-m", "build", strict, "--outdir", "dist", source, cwd=scratch)
    (built,) = scratch.glob("dist/*.whl")
    shutil.rmtree(source)
    return built


@pytest.fixture(scope="module")
def virtualenv(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("a fresh place")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder,
        "install",
        "--no-compile",
        wheel,
        cwd=folder,
    )
    return folder


def test_the_wheel_has_one_top_level_name_and_no_tests_or_host_sources(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    tops = {name.partition("/")[0] for name in names}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"hostless"}
    others = [name for name in names if "/soft_gpu/" not in name]
    assert not [name for name in others if "/tests/" in name or name.endswith((".cpp", ".pyc"))]


def test_the_wheel_has_all_of_the_soft_gpus_sources(wheel):
    tracked = run("git", "ls-files", "testbed/soft_gpu", cwd=CHECKOUT).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        shipped = [name for name in archive.namelist() if "/soft_gpu/" in name and name[-1] != "/"]
    assert sorted(shipped) == sorted(f"hostless/{name}" for name in tracked)


def test_the_wheel_has_the_sources_that_nvrtc_compiles(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name.removeprefix("hostless/csrc/") for name in archive.namelist()}
    assert shipped >= {*headers(), *(f"cuda/{kind}.cu" for kind in LOOPS)}


def test_a_git_url_installs_the_device_too(tmp_path):
    url = f"git+{CHECKOUT.as_uri()}"
    flags = ["--no-deps", "--config-settings=cmake.build-type=None"]  # unoptimised, to be quick
    run(sys.executable, "-m", "pip", "install", *flags, "--target", ".", url, cwd=tmp_path)
    assert os.access(tmp_path / "hostless/hostless-cpu-device", os.X_OK)
    assert (tmp_path / "hostless/kernels/operations.py").is_file()


def test_it_pulls_in_neither_torch_nor_cuda(virtualenv):
    installed = {info.name.lower() for info in virtualenv.glob("lib/*/site-packages/*.dist-info")}
    assert any(name.startswith("tokenizers") for name in installed)
    heavy = ("torch", "triton", "nvidia", "cuda", "transformers")
    assert [name for name in installed if name.startswith(heavy)] == []


def test_it_serves_from_another_directory(virtualenv, tiny_model, tmp_path):
    (tmp_path / "hostless.py").write_text("raise SystemExit('imported from the working directory')")
    with Serve(tiny_model, launcher=[virtualenv / "bin/hostless"], cwd=tmp_path) as server:
        assert text_of(server)
        assert Path(server.device.exe()).is_relative_to(os.path.realpath(virtualenv))
        server.process.terminate()
        assert server.finish() == 0
