from dataclasses import replace

import pytest

from hostless.bench.gpu_check.probes import attention as probes
from hostless.bench.gpu_check.rig import Mismatch
from hostless.bench.gpu_check.speed.shapes import LLAMA_3_8B
from hostless.errors import HostlessError
from hostless.gpu_runtime.cuda.driver import CudaError
from hostless.kernels.attention.launches import attention
from hostless.kernels.attention.tiles import decode_tile
from hostless.kernels.compiler import compile_kernels
from hostless.kernels.step import block_elements
from support.chips import CHIPS, lowered
from support.soft_gpu import gpu, soft_gpu  # noqa: F401


def attention_launches(launches):
    return [each for each in launches if each.kernel.function.startswith("attention.")]


@pytest.mark.slow
@pytest.mark.parametrize("case", probes.CASES)
def test_kernels_agree_with_torch(gpu, case):  # noqa: F811
    assert probes.CASES[case](gpu) <= max(probes.TOLERANCES.values())


@pytest.mark.slow
def test_the_8b_tiles_of_sm_80_agree_with_torch():
    with soft_gpu(capability=80) as ampere:
        assert probes.CASES["8b_bf16"](ampere) <= probes.TOLERANCES["bf16"]


def one_block_further(step):
    return replace(step, kv_pool=step.kv_pool.plus(block_elements(step.layers, step.heads)))


def one_table_entry_further(step):
    blocks = step.scheduler.blocks
    shifted = blocks._replace(first=blocks.first.plus(1))
    return replace(step, scheduler=replace(step.scheduler, blocks=shifted))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "failure"),
    [(one_block_further, (Mismatch, CudaError)), (one_table_entry_further, CudaError)],
)
def test_a_block_index_that_is_off_by_one_is_caught(gpu, monkeypatch, fault, failure):  # noqa: F811
    monkeypatch.setattr(probes, "attention", lambda op, step: attention(op, fault(step)))
    with pytest.raises(failure):
        probes.CASES["ragged_decodes"](gpu)


def test_three_kernels_serve_all_layers_and_buckets_and_decodes_take_one_launch():
    steps = {b: attention_launches(s) for b, s in lowered(LLAMA_3_8B, CHIPS["H100"]).items()}
    assert len({each.kernel for launches in steps.values() for each in launches}) == 3
    for_each_layer = {
        (bucket.decode_only, len(launches) / LLAMA_3_8B["num_hidden_layers"])
        for bucket, launches in steps.items()
    }
    assert for_each_layer == {(True, 2), (False, 3)}  # with RoPE's


@pytest.mark.slow
@pytest.mark.parametrize("width", [64, 256])
def test_other_head_widths_fit_the_chip_with_the_least_shared_memory(width):
    chip = min(CHIPS.values(), key=lambda chip: chip.shared_bytes)
    steps = lowered(LLAMA_3_8B | {"head_dim": width}, chip).values()
    kernels = {each.kernel for launches in steps for each in attention_launches(launches)}
    assert {dict(kernel.constants)["WIDTH"] for kernel in kernels} == {width}
    for binary in compile_kernels(kernels, chip.capability).values():
        assert binary.shared_bytes <= chip.shared_bytes


def test_heads_that_no_tile_can_hold_are_refused_with_the_numbers():
    with pytest.raises(HostlessError, match=r"at most 256.* 320"):
        decode_tile(320, CHIPS["H100"])
    with pytest.raises(HostlessError, match=r"width 256 need \d+ bytes.* has 1000"):
        decode_tile(256, replace(CHIPS["H100"], shared_bytes=1000))
