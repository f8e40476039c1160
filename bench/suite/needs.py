"""What parts need. Each raises HostlessError, with the remedy, if the machine lacks it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import HostlessError
from ...gpu_runtime.cuda.presence import NoGpuError, require_extra, require_gpu
from ...testbed.roce.packages import require_for_guests
from ..command import DEFAULT_MODEL
from ..figure import ran_on
from ..roce_reads.comparison import require_perftest


@dataclass(frozen=True)
class Setup:
    """What the user gave."""

    llama_cpp: Path | None = None  # the folder of its programs
    gguf: Path | None = None  # a folder
    copy_peers: Path | None = None
    trace: Path | None = None
    peers: dict[str, str] = field(default_factory=dict)  # URLs, by name
    peer_model: str = DEFAULT_MODEL
    serve_flags: str = ""


def llama_cpp(setup: Setup, program: str, gguf: str) -> list[str]:
    if not (setup.llama_cpp and setup.gguf):
        raise HostlessError(
            f"there is no llama.cpp; give --llama-cpp DIR and --gguf DIR, with {gguf}"
        )
    if not os.access(setup.llama_cpp / program, os.X_OK):
        raise HostlessError(f"--llama-cpp has no {program}; build that target")
    if not (setup.gguf / gguf).is_file():
        raise HostlessError(f"--gguf has no {gguf}; make it with llama.cpp's convert_hf_to_gguf.py")
    return [f"--{program}", str(setup.llama_cpp / program), "--gguf", str(setup.gguf / gguf)]


def copy_peers(setup: Setup) -> list[str]:
    if not setup.copy_peers:
        raise HostlessError("there is no NIXL or Mooncake; give --copy-peers VENV")
    return ["--peers", str(setup.copy_peers)]


def trace(setup: Setup) -> list[str]:
    if not setup.trace:
        raise HostlessError("there is no trace; give --trace FILE, Mooncake's conversation trace")
    return [str(setup.trace)]


def gpu() -> None:
    if ran_on("cuda") == "soft GPU":
        raise HostlessError("the soft GPU shows no speed; run it on a real NVIDIA GPU")
    try:
        require_gpu()
    except NoGpuError:
        raise HostlessError("there is no NVIDIA GPU here; run it on a machine with one") from None
    require_extra()


def soft_roce() -> None:
    require_for_guests()
    require_perftest()
