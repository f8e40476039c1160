"""The matmul with int8 weights: its results on the soft GPU, and its code for real chips."""

import re
from dataclasses import replace

import pytest

from hostless.bench.gpu_check.probes.int8 import CASES
from hostless.bench.gpu_check.probes.matmul import large_model_products
from hostless.bench.gpu_check.speed.shapes import LLAMA_3_8B
from hostless.kernels.compiler import compile_kernels
from support.chips import CHIPS, lowered
from support.soft_gpu import soft_gpu

pytestmark = pytest.mark.slow

LARGE_MODEL = "tiles of Llama-3-8B"  # which differ with the chip


def one_for_each_size(chip):
    """Of Llama-3-8B's tiles. The last has the most fused into it."""
    products = large_model_products(CHIPS[chip], quantised=True)
    return list({each.tile[:2]: each for each in products if each.output != "logits"}.values())


@pytest.mark.parametrize("case", [name for name in CASES if name != LARGE_MODEL])
def test_it_agrees_with_torch(gpu, case):
    CASES[case](gpu)


@pytest.mark.parametrize("product", one_for_each_size("H100"), ids=lambda each: str(each.tile))
def test_each_size_of_tile_of_llama_8b_on_an_h100(gpu, product):
    assert gpu.chip.capability == 90
    product(gpu)


def test_the_largest_tile_of_llama_8b_on_an_a100_in_f16():
    product = max(one_for_each_size("A100"), key=lambda each: each.tile)
    with soft_gpu(capability=80) as older:
        replace(product, dtype="fp16")(older)


@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
def test_llama_8b_assembles_with_pipelined_loads_and_no_spills(chip, tmp_path, monkeypatch):
    """For each size of tile, the residual's kernel, and on an H100 the gated one too."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    kernels = {}
    for step in lowered(LLAMA_3_8B, chip, quantization="int8").values():
        for kernel in (each.kernel for each in step if each.kernel.function.startswith("matmul")):
            given = dict(kernel.constants)
            if given["ACCUMULATE"] or (given["GATED"] and chip.capability == 90):
                kernels[given["ROWS"], given["COLUMNS"], given["GATED"]] = kernel
    assert len(kernels) >= 3

    for kernel, binary in compile_kernels(kernels.values(), chip.capability).items():
        assert not binary.spilled_bytes, kernel
        assert binary.shared_bytes <= chip.shared_bytes, kernel
        assert binary.uses_tensor_cores, kernel
        assert "Performance Loss" not in binary.assembler_log, kernel
        # The loop waits for no load of its own, and leaves out the slow conversion from integers.
        loop = "".join(part for part in binary.ptx.split("\n$L__BB") if "lop3" in part)
        assert "cp.async" in loop, kernel
        assert not re.findall(r"ld\.global\S*|cvt\.\S*f\d+\.[su]\d+", loop), kernel
        if chip.capability <= 90:  # where the converted weights stay in registers
            assert not re.findall(r"st\.shared\S*|stmatrix", loop), kernel
