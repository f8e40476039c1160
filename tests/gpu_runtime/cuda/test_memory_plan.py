"""The plan at real sizes. Planning allocates nothing, so a description of the card is enough."""

import json
import re
from functools import cache
from types import SimpleNamespace

import pytest

from hostless.bench.gpu_check.speed.shapes import LLAMA_3_8B
from hostless.errors import HostlessError
from hostless.gpu_runtime.capacity import GIB
from hostless.gpu_runtime.cuda.device import CudaDevice
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.options import EngineOptions
from hostless.kernels.step import Chip

pytestmark = pytest.mark.slow

H100 = Chip("H100", capability=90, multiprocessors=132, shared_bytes=227 * 1024)
H100_BYTES = 81_559 * 2**20
CONTEXT_BYTES = GIB // 2
WEIGHT_BYTES = 2 * 8_030_261_248
TOKEN_BYTES = 128 * 1024


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama-3-8b")
    (folder / "config.json").write_text(json.dumps(LLAMA_3_8B))

    @cache
    def loaded(quantization):
        return load_model(str(folder), load_format="dummy", quantization=quantization)

    def plan(total=H100_BYTES, held=0, **options):
        model = loaded(options.get("quantization", "none"))
        card = SimpleNamespace(chip=H100, memory_info=lambda: (total - CONTEXT_BYTES - held, total))
        return CudaDevice(model, card, "persistent", None).plan(EngineOptions(model="", **options))

    return plan


@pytest.fixture
def gpudirect(monkeypatch):
    monkeypatch.setattr("hostless.gpu_runtime.cuda.device.try_a_page", lambda *_: None)


def suggestion(plan, pattern, **given):
    with pytest.raises(HostlessError, match=pattern) as refusal:
        plan(**given)
    return float(re.search(pattern, str(refusal.value))[1])


@pytest.mark.parametrize(
    ("options", "share"), [({}, 0.92), ({"gpu_memory_utilization": 0.5}, 0.5)], ids=str
)
def test_the_kv_cache_gets_the_share_less_the_weights_and_under_2_gib(plan, options, share):
    capacity = plan(**options)
    rest = share * H100_BYTES - WEIGHT_BYTES - capacity.kv_tokens * TOKEN_BYTES
    # The reserve is half a GiB, and the activations of 8,192 tokens are a little more.
    assert GIB < rest < 2 * GIB
    assert (capacity.seats, capacity.token_budget, capacity.max_length) == (256, 8192, 8192)


def test_the_kv_cache_gets_what_int8_saves(plan):
    gained = (plan(quantization="int8").kv_tokens - plan().kv_tokens) * TOKEN_BYTES
    assert gained == pytest.approx(WEIGHT_BYTES * (1 - 34 / 64), rel=0.005)


def test_a_smaller_card_gets_smaller_steps(plan):
    assert plan(total=24 * GIB).token_budget == 2048


def test_what_others_hold_does_not_shrink_a_share_that_is_free(plan):
    assert plan(held=30 * GIB, gpu_memory_utilization=0.5) == plan(gpu_memory_utilization=0.5)


def test_kv_cache_tokens_win_over_the_share(plan):
    assert plan(kv_cache_tokens=400_000, gpu_memory_utilization=0.1).kv_tokens == 400_000
    assert plan(kv_cache_tokens=16_000, held=40 * GIB).kv_tokens == 16_000


def test_the_suggested_kv_cache_is_the_largest_that_fits(plan):
    tokens = int(suggestion(plan, r"needs 122\.1 GiB .* lower it to (\d+)", kv_cache_tokens=10**6))
    assert plan(kv_cache_tokens=tokens).kv_tokens == tokens
    with pytest.raises(HostlessError):
        plan(kv_cache_tokens=tokens + 1)


def test_the_share_suggested_beside_others_fits(plan):
    pattern = r"asks for 73\.3 GiB, and only 49\.1 GiB of the 79\.6 GiB .* lower it to ([\d.]+),"
    share = suggestion(plan, pattern, held=30 * GIB)
    assert share == 0.617
    assert plan(held=30 * GIB, gpu_memory_utilization=share).blocks


def test_the_share_suggested_for_the_model_is_the_least_that_holds_it(plan):
    pattern = r"gives it 8\.0 GiB; raise that to ([\d.]+) or more"
    share = suggestion(plan, pattern, gpu_memory_utilization=0.1)
    assert plan(gpu_memory_utilization=share).blocks
    with pytest.raises(HostlessError):
        plan(gpu_memory_utilization=share - 0.001)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"total": 12 * GIB}, r"\(15\.0 GiB for its weights\) and H100 has 12\.0 GiB; serve a"),
        ({"total": 16 * GIB, "max_num_batched_tokens": 2**15}, "; lower --max-num-batched-tokens"),
        ({"held": 70 * GIB}, r"only 9\.1 GiB of the 79\.6 GiB on H100 is free; stop what"),
    ],
    ids=["weights", "activations", "others"],
)
def test_a_model_that_does_not_fit_is_refused_with_the_remedy_that_helps(plan, given, words):
    with pytest.raises(HostlessError, match=words):
        plan(**given)


def test_blocks_for_pulls_stay_within_the_share(plan, gpudirect):
    alone, among_peers = plan(), plan(role="both")
    assert among_peers.blocks == alone.blocks
    assert among_peers.most_reserved_blocks == alone.blocks // 4
    tight = plan(role="both", gpu_memory_utilization=0.215)
    assert tight.kv_tokens < tight.max_length
    assert tight == plan(gpu_memory_utilization=0.215)


def test_a_cache_of_a_given_size_grows_by_the_blocks_for_pulls(plan, gpudirect):
    capacity = plan(role="decode", kv_cache_tokens=4096)
    assert (capacity.sure_tokens, capacity.most_reserved_blocks) == (4096, 32)


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_without_gpudirect_a_role_is_refused_and_no_block_is_kept_for_pulls(plan, role):
    assert plan(role="both", kv_cache_tokens=4096) == plan(kv_cache_tokens=4096)
    with pytest.raises(HostlessError, match=f"--role {role} .* GPUDirect: no RDMA port is in use"):
        plan(role=role)
