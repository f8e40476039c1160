import re
from pathlib import Path

import pytest
from cuda.bindings import nvrtc

SOURCE = Path(__file__).with_name("scheduler_kernel.cu")
CSRC = Path(__file__).parents[2] / "csrc"

pytestmark = pytest.mark.slow


def fetch(program, get_size, get):
    _, size = get_size(program)
    buffer = bytearray(size)
    get(program, buffer)
    return bytes(buffer)


@pytest.fixture(scope="module")
def compiled():
    _, program = nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], [])
    options = [b"-arch=sm_90", b"-std=c++17", f"-I{CSRC}".encode()]
    (result,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0")
    assert (result, log.decode()) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")
    ptx = fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode()
    return ptx, fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)


def test_the_scheduler_assembles_for_sm_90(compiled):
    ptx, cubin = compiled
    assert ".target sm_90" in ptx
    assert cubin.startswith(b"\x7fELF")


def test_ring_counters_have_system_scope(compiled):
    ptx, _ = compiled
    assert "ld.acquire.sys" in ptx
    assert "st.release.sys" in ptx


def test_it_has_no_float_arithmetic_and_calls_nothing_outside_itself(compiled):
    ptx, _ = compiled
    assert not re.findall(r"\b(?:add|sub|mul|div|fma|setp|cvt)\.\S*f(?:32|64)", ptx)
    assert ".extern" not in ptx
