import msgspec
import pytest

from hostless.bench.gpu_check.engines import Reading
from hostless.bench.gpu_check.headlines import headlines
from hostless.bench.gpu_check.runner import Result
from hostless.bench.gpu_check.speed.serving import decode_figures
from hostless.bench.gpu_check.speed.shapes import (
    LLAMA_3_8B,
    QWEN3_0_6B,
    random_model,
)
from hostless.bench.gpu_check.summary import as_text
from hostless.bench.gpu_check.targets import targets
from hostless.bench.weight_bytes import bytes_read_by_a_step
from hostless.gpu_runtime.cuda.loops.report import LoopFigures
from hostless.ringbuf.status import Status


def decode(rate, gap, busy_rate=None):
    idle = {"tokens_per_second": rate, "mean_gap_us": gap, "longest_gap_since_start_us": 90}
    busy = {"busy": {"tokens_per_second": busy_rate}} if busy_rate else {}
    return {"weight_bytes_per_step": 15e9, "idle": idle, **busy}


FIGURES = {
    "bandwidth": {"bytes_per_second": 3e12},
    "decode/llama-3-8b/persistent": decode(160, 50, 158),
    "decode/llama-3-8b/graph": decode(140, 51, 133),
    "decode/llama-3-8b/host": decode(128, 70, 79),
    "decode/qwen3-0.6b/graph": decode(800, 20),
    "decode/qwen3-0.6b/host": {},
    "matmuls/llama-3-8b": {
        "o_proj": [
            {"rows": 1024, "us": 100, "cublas_us": 95},
            {"rows": 4096, "us": 400, "cublas_us": 320},
        ]
    },
}


def test_targets_are_for_the_large_model_and_the_loops_that_leave_the_host_out():
    assert [(each.name, round(each.value, 6), each.met) for each in targets(FIGURES)] == [
        ("persistent: decode, of bandwidth", 80, True),
        ("persistent: mean gap between steps", 50, True),
        ("persistent: loss with every core busy", 1.25, True),
        ("graph: decode, of bandwidth", 70, False),
        ("graph: mean gap between steps", 51, False),
        ("graph: loss with every core busy", 5, False),
        ("prefill o_proj, of cuBLAS", 80, False),
    ]


def test_the_suites_figures_are_judged_alike():
    batches = {"batch": {"streams": 64, "tokens_per_second": 9000}}
    batches["prefill"] = {"tokens": 4096, "tokens_per_second": 37000}
    more = {"decode/a/graph": batches, "start-up/a": {"cold_seconds": 8, "warm_seconds": 5}}
    found = {each.name: each for each in headlines(FIGURES | more)}

    *decodes, matmul = (each.met for each in targets(FIGURES))
    assert [each.met for each in found.values() if each.met is not None] == [*decodes, True, matmul]
    assert found["llama-3-8b, persistent: every core busy"].ratio == 2
    assert found["a, graph: prefill of 4,096"].ours == [37000]
    assert found["a: start with them"].ours == [5]


def test_what_was_not_measured_is_not_judged():
    figures = {
        "bandwidth": {},
        "decode/llama-3-8b/graph": decode(140, 20),
        "matmuls/llama-3-8b": {"o_proj": [{"us": 100, "cublas_us": None}]},
    }
    assert [each.name for each in targets(figures)] == ["graph: mean gap between steps"]


def test_the_table_holds_each_loop_against_host():
    results = {name: Result(outcome="passed", figures=each) for name, each in FIGURES.items()}
    lines = [" ".join(line.split()) for line in as_text(results, targets(FIGURES)).splitlines()]

    assert "llama-3-8b, persistent 160.0 1.250x 80.0 % 158.0 2.000x 50.0 us 90.0 us" in lines
    assert "qwen3-0.6b, graph 800.0 - 400.0 % - - 20.0 us 90.0 us" in lines
    assert "graph: decode, of bandwidth 70.0 % >= 75 % MISSED" in lines


def test_a_windows_figures_leave_out_what_came_before_it():
    def reading(seconds, steps, step_ns, gap_ns):
        zeros = dict.fromkeys((*Status.__struct_fields__, *LoopFigures.__struct_fields__), 0)
        counts = zeros | {"steps": steps, "gaps": steps - 1, "step_ns": step_ns, "gap_ns": gap_ns}
        status, figures = (msgspec.convert(counts, kind) for kind in (Status, LoopFigures))
        return Reading(seconds, status, figures)

    first, last = reading(10, 100, 10**9, 10**6), reading(12, 500, 298 * 10**7, 21 * 10**6)
    figures = decode_figures(first, last, streams=3)

    assert (figures["tokens_per_second"], figures["step_us"]) == (600, 4950)
    assert figures["mean_gap_us"] == 50


@pytest.mark.parametrize(
    ("config", "published_parameters", "not_read"),
    [
        (LLAMA_3_8B, 8_030_261_248, 128256 * 4096 + 65 * 4096),
        (QWEN3_0_6B, 596_049_920, 57 * 1024 + 56 * 128),  # its embedding is its output layer
    ],
)
def test_a_step_reads_all_weights_but_the_embedding_and_the_norms(
    config, published_parameters, not_read
):
    model = random_model(config)

    assert bytes_read_by_a_step(model.program) == 2 * (published_parameters - not_read)
    assert model.vocab_size == config["vocab_size"]
