"""Which experts the CPU device chooses, and that it leaves the others alone."""

import mmap
import os
from pathlib import Path

import numpy as np
import pytest

from hostless.gpu_runtime.cpu.build import choose_build, usable_builds
from hostless.gpu_runtime.cpu.memory_plan import HUGE_PAGE, WeightPlan
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.rounding import round_up
from hostless.kernels.operations import MixExperts
from hostless.ringbuf.records import End
from hostless.testbed.tiny_models import write_tiny_model
from support.engines import hosted
from support.links import generate, request
from support.numerics import RAGGED, edited_tensors, outputs_together, random_ids

# The last layer's experts see only the rows that are scored.
REQUESTS = [request(random_ids(length), 4, logprobs=5, score_prompt=True) for length in (1, 70)]


def write_model(folder, edit_router, **options):
    write_tiny_model(folder, "qwen3_moe", dtype="f32", **options)
    with edited_tensors(folder) as tensors:
        for name, values in tensors.items():
            if name.endswith("mlp.gate.weight"):
                edit_router(values)
    return folder


def tie(router):
    router[1:] = router[0]


@pytest.mark.parametrize("build", usable_builds(), ids=lambda build: build.name)
def test_of_equal_scores_the_lower_indexes_win(tmp_path, build):
    def outputs(experts):
        """A tensor's values follow from its name, so the first experts are the same in each."""
        options = RAGGED | {"num_experts": experts, "num_experts_per_tok": 3}
        with hosted(write_model(tmp_path / str(experts), tie, **options), build) as engine:
            return outputs_together(engine, REQUESTS)

    assert outputs(11) == outputs(3)


@pytest.mark.parametrize(("expert", "renormalise"), [(0, True), (7, True), (3, False)])
def test_one_score_that_is_not_a_number_fails_the_request(tmp_path, expert, renormalise):
    def spoil(router):
        router[expert, 5] = np.nan

    with hosted(write_model(tmp_path, spoil, norm_topk_prob=renormalise)) as engine:
        replies = generate(engine, *REQUESTS)
    assert [(reply.final.reason, reply.tokens) for reply in replies] == [(End.NOT_FINITE, [])] * 2


def test_a_step_reads_only_the_experts_that_it_uses(tmp_path):
    """Reading a hole in a memory file fills it, so the holes that are left were never read."""
    options = {"num_hidden_layers": 1, "num_experts": 40, "moe_intermediate_size": 512}
    folder = write_model(tmp_path, tie, **options)
    model = load_model(str(folder))
    plan = WeightPlan(model.program, model.weights, choose_build().lanes)
    (mix,) = (op for op in model.program.operations if isinstance(op, MixExperts))
    places = [plan.places[matrix] for matrix in (mix.gate_up, mix.down)]
    used = [round_up(place.offset + place.expert_bytes, mmap.PAGESIZE) for place in places]
    unused = [round_up(each.offset + mix.chosen * each.expert_bytes, HUGE_PAGE) for each in places]

    with hosted(folder) as engine, weights_file(engine) as file:
        generate(engine, REQUESTS[0])  # a device that is starting touches all of its weights
        with mmap.mmap(file.fileno(), 0) as weights:
            for start, place in zip(unused, places, strict=True):
                assert start + HUGE_PAGE <= place.offset + mix.down.experts * place.expert_bytes
                weights.madvise(mmap.MADV_REMOVE, start, HUGE_PAGE)
            for start in used:
                weights.madvise(mmap.MADV_REMOVE, start, mmap.PAGESIZE)
        outputs_together(engine, REQUESTS)
        next_data = [os.lseek(file.fileno(), start, os.SEEK_DATA) for start in used + unused]
    assert next_data == used + [start + HUGE_PAGE for start in unused]


def weights_file(engine):
    for descriptor in Path(f"/proc/{engine.device.pid}/fd").iterdir():
        if "hostless-weights" in str(descriptor.readlink()):
            return descriptor.open("r+b")
    pytest.fail("the device has no weights")
