"""Every kernel of Llama-3-8B, in every bucket, as it is assembled for real chips."""

import re
from itertools import chain

import pytest

from hostless.bench.gpu_check.speed.shapes import LLAMA_3_8B
from hostless.kernels.compiler import compile_kernels
from support.chips import CHIPS, lowered

pytestmark = pytest.mark.slow

TARGETS = {80: ".target sm_80", 89: ".target sm_89", 90: ".target sm_90a", 100: ".target sm_100a"}
LARGE_TILE_INSTRUCTIONS = {90: "wgmma.mma_async", 100: "tcgen05.mma"}
FAMILIES = {"matmul", "attention", "rowwise", "sampling"}


@pytest.fixture(scope="module", params=CHIPS)
def chip(request):
    return CHIPS[request.param]


@pytest.fixture(scope="module")
def launches(chip, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("untuned")))
        return list(chain.from_iterable(lowered(LLAMA_3_8B, chip).values()))


@pytest.fixture(scope="module")
def binaries(chip, launches):
    return compile_kernels((launch.kernel for launch in launches), chip.capability)


def products(binaries):
    chosen = {k: b for k, b in binaries.items() if b.name.startswith(("matmul", "attend"))}
    assert {kernel.function.partition(".")[0] for kernel in chosen} == {"matmul", "attention"}
    return chosen


def test_every_family_assembles_for_the_chip(chip, binaries):
    assert {kernel.function.partition(".")[0] for kernel in binaries} == FAMILIES
    assert all(TARGETS[chip.capability] in binary.ptx for binary in binaries.values())


def test_a_mask_is_read_past_the_cache_and_never_written(binaries):
    (survey,) = {binary.ptx for binary in binaries.values() if binary.name.startswith("survey")}
    assert re.findall(r"\b\w+\.[\w.]*\bsys\b[\w.]*", survey) == ["ld.global.sys.acquire.b64"]
    assert "ld.volatile.global" in survey


def test_no_kernel_spills_registers(binaries):
    assert not [
        (k.function, k.constants, b.spilled_bytes) for k, b in binaries.items() if b.spilled_bytes
    ]


def test_every_kernel_fits_the_chips_shared_memory(chip, binaries):
    assert not [k for k, binary in binaries.items() if binary.shared_bytes > chip.shared_bytes]


def test_every_grid_is_within_cudas_limits(launches):
    for x, y, z in {launch.grid for launch in launches}:
        assert 0 < x < 2**31
        assert 0 < min(y, z) <= max(y, z) < 2**16


def test_matmul_and_attention_use_tensor_cores_and_pipeline_their_loads(binaries):
    for kernel, binary in products(binaries).items():
        assert binary.uses_tensor_cores, kernel
        assert "cp.async.cg" in binary.ptx, kernel
        assert "Performance Loss" not in binary.assembler_log, kernel


def test_large_tiles_use_the_chips_own_matrix_instructions(chip, binaries):
    large = [b for k, b in products(binaries).items() if dict(k.constants).get("ROWS", 0) >= 128]
    assert large
    instruction = LARGE_TILE_INSTRUCTIONS.get(chip.capability, "mma.sync")
    assert all(instruction in binary.ptx for binary in large)
