"""Builds the CMake targets of tests/csrc in several ways, each in its own folder."""

import fcntl
import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CROSS_COMPILER = "aarch64-linux-gnu-g++"
EMULATOR = "qemu-aarch64"

FLAGS = {
    "plain": "-O3",
    "address": "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    # TSan does not model fences and warns of each. Ignoring one can only add reports.
    # Only GCC knows that flag.
    "thread": "-O1 -g1 -fsanitize=thread -Wno-tsan -Wno-unknown-warning-option",
    "aarch64": "-O2",
}
VARIANTS = tuple(FLAGS)
# Optimising the CPU kernels takes far longer than a tiny model then saves. The plain ones never
# run: the installed device does, and test_packaging.py checks the warnings of its build.
KERNEL_LEVELS = {"plain": "-O0", "address": "-Og", "thread": "-Og", "aarch64": "-O2"}


def build(variant: str, target: str) -> tuple[str, ...]:
    """Brings a target up to date, and returns the command that runs it in one process."""
    options = _cmake_options(variant)
    folder = ROOT / "build" / "tests" / variant
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _configure(folder, options)
        _cmake("--build", folder, "--target", target, "-j", len(os.sched_getaffinity(0)))
    return (*_launcher(variant), str(folder / "bin" / target))


def require_verbs_header():
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-E", "-xc++", "-"]
    probe = subprocess.run(command, input=b"#include <infiniband/verbs.h>", capture_output=True)
    if probe.returncode != 0:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("NOT TESTED against libibverbs. Run: sudo apt-get install libibverbs-dev")


def _is_cross(variant):
    return variant == "aarch64" and platform.machine() != "aarch64"


def _cmake_options(variant):
    options = [
        f"-S{ROOT}",
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={_tool('ninja')}",
        "-DHOSTLESS_TESTS=ON",
        "-DHOSTLESS_WERROR=ON",
        f"-DCMAKE_CXX_FLAGS={FLAGS[variant]}",
        f"-DHOSTLESS_KERNEL_LEVEL={KERNEL_LEVELS[variant]}",
    ]
    if not _is_cross(variant):
        return options
    if not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("NOT TESTED on aarch64. Run: sudo apt-get install g++-aarch64-linux-gnu qemu-user")
    return [
        *options,
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        f"-DCMAKE_CXX_COMPILER={CROSS_COMPILER}",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",  # so that the emulator needs no path to libraries
    ]


def _configure(folder, options):
    stamp, wanted = folder / "options", "\n".join(options)
    if not stamp.exists() or stamp.read_text() != wanted:
        _cmake("--fresh", f"-B{folder}", *options)
        stamp.write_text(wanted)


def _launcher(variant):
    if _is_cross(variant):
        return (EMULATOR,)
    if variant == "address":
        return _without_address_randomization()
    if variant == "thread":
        return ("env", "TSAN_OPTIONS=halt_on_error=1", *_without_address_randomization())
    return ()


@functools.cache
def _without_address_randomization():
    """Before GCC 14, sanitizers crash at start where vm.mmap_rnd_bits is above 28."""
    prefix = ("setarch", platform.machine(), "-R")
    allowed = (
        shutil.which("setarch")  # and some containers forbid its system call
        and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    )
    return prefix if allowed else ()


def _tool(name):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which(name, path=path) or pytest.fail(f"{name} is missing. Run: make test")


def _cmake(*arguments):
    command = [_tool("cmake"), *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        pytest.fail(f"{' '.join(command)}\n{result.stdout}", pytrace=False)


if __name__ == "__main__":
    build("plain", sys.argv[1])
