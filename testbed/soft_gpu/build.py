"""Compiles the driver and the GPU's program on first use, and keeps them in the cache."""

import fcntl
import hashlib
import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from ...errors import HostlessError
from ..cache import cache_folder, unwritable

SOURCES = Path(__file__).parent
LIBRARY, PROGRAM = "libcuda.so.1", "hostless-soft-gpu"
EXPORTS = SOURCES / "driver/exports.map"
PARTS = {LIBRARY: ("common", "driver"), PROGRAM: ("common", "gpu", "ptx")}
LINK_FLAGS = {
    LIBRARY: ("-shared", f"-Wl,-soname,{LIBRARY}", "-Wl,--no-undefined", "-pthread", "-ldl"),
    PROGRAM: ("-pthread",),
}
FLAGS = ("-std=c++17", "-fPIC", "-Wall", "-Wextra", "-fno-strict-aliasing")
# Only the interpreter is worth an optimiser's time.
INTERPRETER_FLAGS = (
    *("-O2", "-ftree-vectorize"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
VECTOR_EXTENSIONS = ("avx2", "fma", "f16c")
MOST_COMPILERS = 8

log = logging.getLogger(__name__)


def build() -> Path:
    """The folder that holds both. If it is there already, nothing is written."""
    objects = {source: f"{_key(source)}.o" for source in sorted(SOURCES.glob("*/**/*.cpp"))}
    home = cache_folder() / "soft-gpu"
    built = home / _digest([*objects.values(), repr(LINK_FLAGS), EXPORTS.read_text()])
    if built.is_dir():
        return built
    try:
        (home / "objects").mkdir(parents=True, exist_ok=True)
        with (home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not built.is_dir():
                _make(built, {source: home / "objects" / name for source, name in objects.items()})
    except OSError as error:
        raise unwritable(error) from error
    return built


def _make(built: Path, objects: dict[Path, Path]) -> None:
    compiler, headers = _compiler(), _cuda_headers()

    def compile_one(source: Path) -> None:
        partial = objects[source].with_suffix(".partial")
        _run(
            [*compiler, *_flags(source), "-I", SOURCES, "-isystem", headers, "-c", source], partial
        )
        partial.rename(objects[source])

    log.info("Compiling the soft GPU into %s. This takes a minute or two, once.", built.parent)
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_COMPILERS))
    try:
        list(pool.map(compile_one, [source for source in objects if not objects[source].exists()]))
    finally:
        pool.shutdown(cancel_futures=True)

    partial = built.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    for name, folders in PARTS.items():
        inputs = [objects[source] for source in objects if _folder(source) in folders]
        exports = ["-Xlinker", f"--version-script={EXPORTS}"] if name == LIBRARY else []
        _run([*compiler, *inputs, *LINK_FLAGS[name], *exports], partial / name)
    partial.rename(built)


def _run(command: Sequence[str | Path], output: Path) -> None:
    result = subprocess.run(
        [*command, "-o", output], capture_output=True, text=True, errors="replace", check=False
    )
    sys.stderr.write(result.stderr)
    if result.returncode:
        raise HostlessError(
            f"{command[0]} could not build the soft GPU, and its messages are above; "
            "set CXX to a C++17 compiler, such as GCC 11 or later."
        )


def _compiler() -> list[str]:
    words = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not shutil.which(words[0]):
        raise HostlessError(
            f"Cannot compile the soft GPU: there is no {words[0]}; install g++ or set CXX."
        )
    return words


def _cuda_headers() -> Path:
    packaged = [Path(folder, "nvidia/cu13/include") for folder in sys.path]
    for folder in [*packaged, Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "include")]:
        header = folder / "cuda.h"
        if header.is_file() and re.search(rb"#define CUDA_VERSION 13\d{3}\b", header.read_bytes()):
            return folder
    raise HostlessError(
        "The soft GPU needs the cuda.h of CUDA 13; run `pip install 'nvidia-cuda-runtime==13.0.*'`."
    )


def _folder(source: Path) -> str:
    return source.relative_to(SOURCES).parts[0]


def _flags(source: Path) -> tuple[str, ...]:
    return (*FLAGS, *INTERPRETER_FLAGS, *_vector_flags()) if _folder(source) == "ptx" else FLAGS


@cache
def _vector_flags() -> tuple[str, ...]:
    features = set(Path("/proc/cpuinfo").read_text().split())
    return tuple(f"-m{name}" for name in VECTOR_EXTENSIONS if name in features)


def _key(source: Path) -> str:
    """It covers the headers of ours that the source includes, at any depth."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        if (file := waiting.pop()) not in texts:
            texts[file] = file.read_text()
            for name in re.findall(r'^#include "(.+)"', texts[file], re.MULTILINE):
                beside = Path(os.path.normpath(file.parent / name))
                waiting.append(beside if beside.exists() else SOURCES / name)
    # A home folder may be shared by machines of several kinds.
    return _digest([platform.machine(), *platform.libc_ver(), *_flags(source), *texts.values()])


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
