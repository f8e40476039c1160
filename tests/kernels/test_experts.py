from dataclasses import replace

import pytest
import torch

from hostless.bench.gpu_check.probes.experts import CASES, Mixture, tile_mixtures
from hostless.bench.gpu_check.rig import compare
from hostless.bench.gpu_check.speed.experts import experts
from hostless.gpu_runtime.cuda.driver import CudaError
from hostless.kernels.experts.launches import mix_experts
from hostless.kernels.launches import Pointer
from support import soft_gpu
from support.chips import CHIPS

pytestmark = pytest.mark.slow


def given(launch):
    names = (parameter.name for parameter in launch.kernel.parameters)
    return dict(zip(names, launch.arguments, strict=True))


def with_arguments(launch, **changes):
    return replace(launch, arguments=tuple((given(launch) | changes).values()))


@pytest.mark.parametrize("case", [name for name in CASES if "every tile" not in name])
def test_the_mixture_agrees_with_torch(gpu, case):
    CASES[case](gpu)


@pytest.mark.parametrize("mixture", tile_mixtures(CHIPS["H100"]), ids=lambda m: str(m.tile))
def test_every_tile_of_an_h100(gpu, mixture):
    mixture(gpu)


def test_the_largest_int8_tile_of_an_h100(gpu):
    tile_mixtures(CHIPS["H100"], quantised=True)[-1](gpu)


def test_a_rows_bits_depend_on_no_other_row_nor_on_the_order_of_blocks():
    mixture, outputs = Mixture(15), []
    for seed, rows in enumerate((15, 15, 2)):
        with soft_gpu.soft_gpu(seed=seed) as gpu, mixture.rig(gpu) as rig:
            mixture.fill(rig, op := mixture.operation(), seed=0)
            rig.write(rig.step.scheduler.tokens, torch.tensor([rows]))
            rig.run(mix_experts(op, rig.step))
            outputs.append(rig.get(op.output)[:rows])
    assert all(torch.equal(each, outputs[0][: len(each)]) for each in outputs)


def test_experts_with_no_rows_are_not_read(gpu):
    """Only the middle three exist, and the soft GPU faults on a byte outside them."""
    mixture = Mixture(4, scores=lambda scores: scores + torch.tensor([0, 9, 9, 9, 0, 0]))
    with mixture.rig(gpu) as rig:
        expected = mixture.fill(rig, op := mixture.operation(), seed=0)
        launches = mix_experts(op, rig.step)
        for index, matrix in ((1, op.gate_up), (2, op.down)):
            size = matrix.expert_rows * given(launches[index])["input_stride"]
            kept = rig.allocate("fp16", 3 * size)
            rig.write(kept, rig.read(rig.weight(matrix).plus(size), 3 * size))
            launches[index] = with_arguments(launches[index], weight=kept.plus(-size))
        rig.run(launches)
        compare(rig.get(op.output), expected, 2**-9)

        rig.put(op.scores, torch.zeros(1, mixture.experts))
        with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
            rig.run(launches)


def test_experts_and_pairs_may_lie_more_than_32_bits_of_elements_apart():
    """Row n goes to expert n. Their rows of each operand are 2 GiB apart, side by side."""
    stride, width = 2**30, 16
    mixture = Mixture(3, experts=3, chosen=1, hidden=1, intermediate=width)
    values, weights = torch.randn(2, 3, width, generator=torch.manual_seed(0)).half()
    with soft_gpu.soft_gpu(memory=5 * 2**30) as gpu, mixture.rig(gpu) as rig:
        first, op = Pointer(gpu.allocate(4 * stride + 1024), "fp16"), mixture.operation()
        for row in range(3):
            rig.write(first.plus(row * stride), torch.cat([values[row], weights[row]]))
        rig.put(op.scores, torch.eye(3))
        route, _, down, _ = mix_experts(op, rig.step)
        near = with_arguments(down, input=first, weight=first.plus(width))
        results = first.plus(2 * width)
        far = with_arguments(near, results=results, input_stride=stride, output_stride=stride)
        rig.run([route, far])
        output = torch.cat([rig.read(results.plus(row * stride), 1) for row in range(3)])
    compare(output, (values.double() * weights.double()).sum(1), 2**-10)


def test_the_speed_probe_counts_only_the_experts_that_are_used():
    shape = {"experts": 4, "chosen": 2, "hidden": 128, "intermediate": 128, "rows": [1]}
    with soft_gpu.installed():
        (found,) = experts(shape)
    figures = found["1 rows"]
    assert figures["experts_used"] == 2
    read = figures["weight_bytes_per_second"] * figures["us"] / 1e6
    assert read == pytest.approx(2 * 3 * 128 * 128 * 2)
