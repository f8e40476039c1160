import asyncio
import json
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from hostless.kvfabric.block_names import BlockNames
from hostless.nic.address import Address
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from hostless.nic.handshake import RefusedError, greet
from hostless.testbed.tiny_models import write_tiny_model
from support.engines import hosted
from support.links import KEY, PATIENCE

LONGEST_FIRST_HELLO = 4096  # that an engine without the KV fabric takes
LINEAR = {"rope_type": "linear", "factor": 2.0}


def fingerprint_of(engine, expected=None):
    greeting = greet(Address.parse(str(engine.address)), KEY, expected)
    return asyncio.run(asyncio.wait_for(greeting, PATIENCE)).engine.fingerprint


def named_in_refusal(engine, expected):
    with pytest.raises(RefusedError) as refusal:
        fingerprint_of(engine, expected)
    return str(refusal.value).partition("differs in ")[2].partition(" from the one")[0]


@pytest.fixture(scope="module")
def original(tiny_model):
    with hosted(tiny_model, threads=1) as engine:
        yield engine


@pytest.fixture(scope="module")
def fingerprint(original):
    return fingerprint_of(original)


def edited(file, old, new):
    def write(folder):
        path = write_tiny_model(folder) / file
        path.write_text(path.read_text().replace(old, new))

    return write


def model_with(**changes):
    return partial(write_tiny_model, **changes)


@pytest.mark.parametrize(
    ("write", "named"),
    [
        (model_with(seed=1), "weights"),
        (model_with(dtype="f16"), "dtype (f16, not bf16)"),
        (model_with(rope_theta=5000.0), "RoPE theta (5000, not 10000)"),
        (
            model_with(rope_scaling=LINEAR, max_position_embeddings=1024),
            "RoPE type (linear, not default), RoPE factor (2, not unset)",
        ),
        (model_with(seed=1, rms_norm_eps=1e-6), "weights, rms_norm_eps (1e-06, not 1e-05)"),
        (edited("tokenizer.json", "<|im_start|>", "<|turn|>"), "tokenizer"),
        (edited("tokenizer_config.json", "assistant", "model"), "chat template"),
    ],
)
def test_another_model_is_refused_by_what_differs(fingerprint, tmp_path, write, named):
    write(tmp_path)
    with hosted(tmp_path, threads=1) as other:
        assert named_in_refusal(other, fingerprint) == named


def with_block_size(fingerprint, size, **more):
    """The block size is fixed when the engine is compiled."""
    layout = fingerprint.settings["kv_layout"] | {"block size": size} | more
    return replace(fingerprint, kv_layout="another", settings={"kv_layout": layout})


def test_another_block_size_is_refused_by_name(original, fingerprint):
    expected = with_block_size(fingerprint, "32")
    assert named_in_refusal(original, expected) == "block size (16, not 32)"


@pytest.mark.parametrize("text", ["32\n", "32\rERROR", "\x1b[2J", "3\u20282", "3) or (2", "9" * 99])
def test_a_peers_odd_text_is_not_repeated(original, fingerprint, text):
    expected = with_block_size(fingerprint, text, **{text: "1"})
    assert named_in_refusal(original, expected) == "block size"


def test_a_copy_is_accepted_however_it_is_sharded_and_spelled(fingerprint, tmp_path):
    write_tiny_model(tmp_path, shards=3, rope_scaling={"type": "linear", "factor": 1})
    with hosted(tmp_path, threads=1, max_model_len=100) as other:
        copy = fingerprint_of(other, fingerprint)
    assert copy.settings != fingerprint.settings
    assert BlockNames(KEY, copy).tenant("") == BlockNames(KEY, fingerprint).tenant("")


def test_a_peer_may_send_the_five_strings_alone(original, fingerprint):
    bare = dict(zip(IDENTITY_FIELDS, fingerprint.identity(), strict=True))
    assert fingerprint_of(original, bare) == fingerprint
    assert named_in_refusal(original, bare | {"config": "another"}) == "config"
    engine_without = msgspec.convert(bare | {"weights": "another"}, Fingerprint)
    assert engine_without.differences(fingerprint) == ["weights"]


def test_no_config_makes_a_fingerprint_too_long_for_a_hello(tmp_path):
    config = json.loads((write_tiny_model(tmp_path) / "config.json").read_text())
    unread = ["beta_fast", "beta_slow", "mscale", "truncate", *map(str, range(500))]
    config["rope_scaling"] = LINEAR | dict.fromkeys(unread, "😀\ud83d" * 5000)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with hosted(tmp_path, threads=1) as engine:
        fingerprint = fingerprint_of(engine, engine.info.fingerprint)
    assert len(msgspec.msgpack.encode(fingerprint)) < LONGEST_FIRST_HELLO / 2
