from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from urllib.parse import urlsplit

import numpy as np
import pytest

from hostless.gpu_runtime.models.architectures import ARCHITECTURES
from hostless.gpu_runtime.options import LOOPS
from support.clients import Stream, health
from support.gpu_servers import CONTEXT, STEP_TOKENS, gpu_server, write_gpu_model
from support.numerics import edited_tensors, random_ids
from support.processes import frozen, wait_until
from support.quantised import dequantised_copy

pytestmark = pytest.mark.slow

# A loop only orders a step's launches, whatever they are. So Llama takes all, and the others one.
OTHERS = [name for name in ARCHITECTURES if name != "llama"]
CASES = [*(("llama", loop) for loop in LOOPS), *zip(OTHERS, cycle(LOOPS))]


class Counters:
    """How far each counter of the status page has moved since the last call."""

    def __init__(self, server):
        self._server, self._last = server, server.status()

    def __call__(self):
        old, self._last = self._last, self._server.status()
        return {
            name: getattr(self._last, name) - getattr(old, name) for name in old.__struct_fields__
        }


def clients_of(frontend):
    port = urlsplit(frontend.url).port
    sockets = frontend.tree[0].net_connections("tcp")
    return sum(each.laddr.port == port and each.status == "ESTABLISHED" for each in sockets)


def exercise(server):
    moved, prompt = Counters(server), random_ids(75)

    server.generate(prompt, 3)
    chunks = -(-len(prompt) // STEP_TOKENS)
    assert moved()["steps"] == chunks + 2

    usage = server.generate(prompt[:70] + random_ids(3), 2)
    assert moved()["cache_hit_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] == 64

    # It fills the KV cache unless it is cancelled.
    with Stream(server, CONTEXT - 5, prompt=random_ids(5)):
        server.generate(random_ids(9), 4, echo=True)
    wait_until(lambda: server.status().running == 0, "the cancel")
    cancelled = moved()
    assert cancelled["finished_requests"] == 2
    assert cancelled["generated_tokens"] < CONTEXT - 5

    # Each starts in two of the ten blocks, and grows to four.
    with ThreadPoolExecutor() as pool:
        with frozen(server.engine.device):  # so that none gets far ahead
            replies = pool.map(lambda seed: server.generate(random_ids(30, seed), 22), range(3))
            wait_until(lambda: clients_of(server.frontend) >= 3, "the requests to arrive")
            assert health(server) == 200
        list(replies)
    crowded = moved()
    assert crowded["steps"] < crowded["generated_tokens"] == 66
    assert crowded["preemptions"] > 0

    status = server.status()
    assert status.free_blocks == status.total_blocks


@pytest.mark.parametrize(("architecture", "loop"), CASES)
def test_logprobs_agree_when_chunked_cached_batched_preempted_and_beside_a_cancel(
    tmp_path, architecture, loop
):
    # With drafts, a model that repeats itself ends its requests before they crowd each other.
    with gpu_server(write_gpu_model(tmp_path, architecture), loop, "--speculate", "off") as server:
        exercise(server)
    server.assert_agrees()


def test_int8_experts_agree_with_their_dequantised_weights(tmp_path):
    model = write_gpu_model(tmp_path / "model", "mixtral")
    with gpu_server(model, "persistent", "--quantization", "int8") as server:
        server.generate(random_ids(40, seed=1), 4, echo=True)  # no scores come near a tie
    with pytest.raises(AssertionError):
        server.assert_agrees()
    server.model = dequantised_copy(model, tmp_path / "dequantised")
    server.assert_agrees()


def test_a_float32_checkpoint_runs_in_bfloat16(tmp_path):
    with gpu_server(write_gpu_model(tmp_path, dtype="f32"), "persistent") as server:
        assert "Converting the f32 weights to bf16" in server.engine.output()
        server.generate(random_ids(40), 8, echo=True)
    server.assert_agrees("bf16")


def test_the_tolerance_notices_a_fault_of_five_percent_in_one_layers_queries(tmp_path):
    faulty = write_gpu_model(tmp_path / "faulty")
    with edited_tensors(faulty) as tensors:
        tensors["model.layers.1.self_attn.q_proj.weight"] *= np.float16(1.05)
    with gpu_server(faulty, "persistent") as server:
        server.generate(random_ids(40), 8)
    server.assert_agrees()
    server.model = write_gpu_model(tmp_path / "sound")
    with pytest.raises(AssertionError):
        server.assert_agrees()
