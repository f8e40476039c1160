"""The experts' kernels at the shapes of published models, as they are assembled for real chips."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hostless.bench.gpu_check.probes.experts import mixture_operation
from hostless.bench.gpu_check.speed.shapes import MIXTURES
from hostless.kernels.compiler import compile_kernels
from hostless.kernels.experts.launches import mix_experts
from hostless.kernels.launches import Pointer
from hostless.kernels.step import Bucket
from support.chips import CHIPS

BUCKET_ROWS = (16, 64, 256, 1024, 8192)
REGISTERS = 2**16  # of a multiprocessor
H100 = CHIPS["H100"]


def lowered_layer(model, chip, rows, quantised=False):
    shape = MIXTURES[model]
    op = mixture_operation(shape.experts, shape.chosen, shape.hidden, shape.intermediate)
    gate_up, down = (replace(each, quantised=quantised) for each in (op.gate_up, op.down))
    memory = SimpleNamespace(
        buffer=lambda buffer: Pointer(0, "bf16" if buffer == op.input else "fp32"),
        weight=lambda _: Pointer(0, "i8" if quantised else "bf16"),
        scratch=lambda _name, element, _count: Pointer(0, element),
    )
    step = SimpleNamespace(
        chip=chip,
        bucket=Bucket(rows, 1, 1, False),
        dtype="bf16",
        memory=memory,
        scheduler=SimpleNamespace(row_count=lambda _: Pointer(0, "i32")),
    )
    return mix_experts(replace(op, gate_up=gate_up, down=down), step)


def assert_sound(launches, chip):
    binaries = compile_kernels((launch.kernel for launch in launches), chip.capability)
    for launch in launches:
        binary = binaries[launch.kernel]
        assert not binary.spilled_bytes, launch.kernel
        if binary.name == "grouped_matmul":
            assert binary.uses_tensor_cores, launch.kernel
            assert "cp.async.cg" in binary.ptx, launch.kernel
            assert "Performance Loss" not in binary.assembler_log, launch.kernel
            # Blocks share out the tiles evenly, so one that had to wait would double the time.
            together = -(-launch.grid[0] * launch.grid[1] // chip.multiprocessors)
            assert together * binary.shared_bytes <= chip.shared_bytes, launch.kernel
            assert together * binary.threads * binary.registers <= REGISTERS, launch.kernel


@pytest.mark.slow
@pytest.mark.parametrize("model", MIXTURES)
def test_on_an_h100_no_kernel_spills_and_all_blocks_of_a_product_run_at_once(model):
    assert_sound([each for rows in BUCKET_ROWS for each in lowered_layer(model, H100, rows)], H100)


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
def test_the_kernels_with_the_most_registers_fit_every_chip(chip):
    """The gated product of a prefill, in both formats."""
    layers = (lowered_layer("qwen3-30b-a3b", chip, 8192, quantised) for quantised in (False, True))
    assert_sound([gate_up for _, gate_up, _, _ in layers], chip)


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("model", MIXTURES)
def test_one_row_has_work_for_every_multiprocessor_of_an_h100(model, quantised):
    shape = MIXTURES[model]
    _, *products, _ = lowered_layer(model, H100, 16, quantised)
    for launch, weight_rows in zip(products, (2 * shape.intermediate, shape.hidden), strict=True):
        tiles = shape.chosen * weight_rows // dict(launch.kernel.constants)["COLUMNS"]
        assert min(tiles, launch.grid[0]) * launch.grid[1] >= 1.9 * H100.multiprocessors
