"""What a model with experts asks of the memory plan and of `hostless tune`."""

import json
from types import SimpleNamespace

from hostless.bench.gpu_check.speed.shapes import QWEN3_0_6B
from hostless.gpu_runtime.capacity import GIB
from hostless.gpu_runtime.cuda.device import CudaDevice
from hostless.gpu_runtime.cuda.tuning.workload import jobs, read_settings
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.options import EngineOptions
from support.chips import CHIPS

QWEN3_30B_A3B = QWEN3_0_6B | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "tie_word_embeddings": False,
}
WEIGHT_BYTES = 2 * 30_532_122_624
TOKEN_BYTES = 96 * 1024
H100_BYTES = 81_559 * 2**20


def test_qwen3_30b_fits_an_h100_and_the_plan_counts_the_scratch_of_its_pairs(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B_A3B))
    model = load_model(str(tmp_path), load_format="dummy")
    card = SimpleNamespace(chip=CHIPS["H100"], memory_info=lambda: (H100_BYTES - GIB, H100_BYTES))
    capacity = CudaDevice(model, card, "persistent", None).plan(EngineOptions(model=""))

    rest = 0.92 * H100_BYTES - WEIGHT_BYTES - capacity.kv_tokens * TOKEN_BYTES
    pairs = 2 * capacity.token_budget * 8 * (768 + 2048)
    assert GIB < rest - pairs < 1.3 * GIB  # the reserve, and what a dense model needs


def test_tune_times_the_router_in_float32_and_leaves_the_experts_out(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B_A3B))
    found = jobs(read_settings(str(tmp_path)), EngineOptions(model=""), 8192)

    assert {job.shape.outputs: job.output_type for job in found} == {
        128: "fp32",
        2048: "fp32",
        5120: "bf16",
        151936: "fp32",
    }
