import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hostless.errors import HostlessError
from hostless.kernels.compiler import compile_kernels
from hostless.kernels.launches import Pointer, launch

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
NO_BYTECODE = shutil.ignore_patterns("__pycache__")
SOURCE = """
import triton
import triton.language as tl
from .sizes import SIZE

@triton.jit
def copy(source, target, SCALE: tl.constexpr):
    tl.store(target + tl.arange(0, SIZE), tl.load(source + tl.arange(0, SIZE)) * SCALE)
"""
# Prints whether it had to compile, and three facts about the outcome.
PROGRAM = """
import logging, sys
from {package}.kernels.compiler import compile_kernels
from {package}.kernels.launches import Pointer, launch
logging.basicConfig(level="INFO")
arguments = dict.fromkeys(["source", "target"], Pointer({address}, "fp32"))
kernel = launch("sample:copy", (1,), arguments, dict(SCALE=2.0)).kernel
binary = compile_kernels([kernel, kernel], {capability})[kernel]
print("triton" in sys.modules, b".nv_debug_ptx_txt" in binary.cubin, ".v4." in binary.ptx)
"""


@pytest.fixture
def compiles(tmp_path):
    """Runs a copy of the compiler, with a kernel of its own, in a new process."""

    def run(package="first", *, capability=90, address=0, **environment):
        folder = tmp_path / package
        if not folder.exists():
            for part in ("kernels", "nic"):  # other workers may be writing bytecode there
                shutil.copytree(ROOT / part, folder / part, ignore=NO_BYTECODE)
            shutil.copy(ROOT / "errors.py", folder)
            (folder / "kernels/sample.py").write_text(SOURCE)
            (folder / "kernels/sizes.py").write_text(
                "import triton.language as tl\nSIZE = tl.constexpr(512)\n"
            )
        places = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "a cache, é")}
        program = PROGRAM.format(package=package, capability=capability, address=address)
        done = subprocess.run(
            [sys.executable, "-B", "-c", program],
            env=os.environ | places | environment,
            capture_output=True,
            text=True,
        )
        assert done.stdout == f"False True {address == 0}\n", done.stderr
        return "Compiled 1 of 1 kernels" in done.stderr

    return run


def test_the_key_covers_the_sources_and_the_target_but_not_the_place(compiles, tmp_path):
    assert compiles()
    assert not compiles()
    assert not compiles("moved")
    assert compiles(capability=80)
    with (tmp_path / "first/kernels/sizes.py").open("a") as imported:
        imported.write("SIZE = tl.constexpr(1024)\n")
    assert compiles()


def test_an_unaligned_address_gets_code_without_vector_loads(compiles):
    assert compiles(address=4)


def test_the_users_triton_settings_change_nothing(compiles, tmp_path):
    assert compiles(
        TRITON_DISABLE_LINE_INFO="1",
        TRITON_INTERPRET="1",
        TRITON_OVERRIDE_ARCH="sm70",
        TRITON_CACHE_DIR=str(tmp_path / "theirs"),
        PTXAS_OPTIONS="--no-such-option",
    )
    assert not (tmp_path / "theirs").exists()


def test_a_failure_names_the_kernel_and_leaves_no_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = psutil.Process().children()
    kernel = launch("matmul.kernel:matmul", (1,), {"wrong": Pointer(0, "i32")}, {}).kernel
    with pytest.raises(HostlessError, match=r"matmul.kernel:matmul .* sm_90: .*\['wrong'\]"):
        compile_kernels([kernel, replace(kernel, warps=8)], 90)
    assert set(psutil.Process().children()) <= set(before)
