import asyncio
from functools import partial

import msgspec
import pytest

from hostless.nic import handshake
from hostless.nic.address import Address
from hostless.nic.cluster_key import ClusterKey
from hostless.nic.handshake import RefusedError, greet
from hostless.testbed.tiny_models import write_tiny_model
from support.links import KEY, PATIENCE
from support.processes import Engine


def welcome_of(engine, key=KEY, expected=None):
    return asyncio.run(
        asyncio.wait_for(greet(Address.parse(engine.address), key, expected), PATIENCE)
    )


def test_another_key_is_refused_and_the_engine_goes_on(engine):
    with pytest.raises(RefusedError, match="another cluster key"):
        welcome_of(engine, ClusterKey("the key of another cluster"))
    assert welcome_of(engine).engine.limits.max_model_len == 2**18


def test_the_engines_public_key_alone_is_not_enough(engine):
    class WithoutProof:
        def derive(self, purpose):
            return KEY.derive(purpose if purpose == "curve engine" else f"not {purpose}")

    with pytest.raises(RefusedError, match="cluster key differs"):
        welcome_of(engine, WithoutProof())


def test_another_protocol_version_is_refused_with_both_numbers(engine, monkeypatch):
    ours = handshake.PROTOCOL_VERSION
    monkeypatch.setattr(handshake, "PROTOCOL_VERSION", 99)
    with pytest.raises(RefusedError, match=f"version {ours} and this frontend 99"):
        welcome_of(engine)


@pytest.fixture(scope="module")
def fingerprint(tiny_model):
    with Engine(tiny_model) as original:
        return welcome_of(original).engine.fingerprint


def with_another_token(folder):
    tokenizer = write_tiny_model(folder) / "tokenizer.json"
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b"<|im_start|>", b"<|turn|>"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "field"),
    [
        (partial(write_tiny_model, seed=1), "weights"),
        (partial(write_tiny_model, dtype="f16"), "weights"),
        (partial(write_tiny_model, rope_theta=5000.0), "config"),
        (with_another_token, "tokenizer"),
    ],
)
def test_another_model_is_refused_by_the_field_that_differs(fingerprint, tmp_path, write, field):
    write(tmp_path)
    with Engine(tmp_path) as other, pytest.raises(RefusedError, match=f"differs in {field} from"):
        welcome_of(other, expected=fingerprint)


def test_another_block_layout_is_refused_by_name(engine):
    fingerprint = welcome_of(engine).engine.fingerprint
    expected = msgspec.structs.replace(fingerprint, kv_layout="cpu, float16, 32 tokens")
    with pytest.raises(RefusedError, match="differs in kv_layout from"):
        welcome_of(engine, expected=expected)


@pytest.mark.slow
def test_a_copy_of_the_model_is_accepted_however_it_is_sharded(fingerprint, tmp_path):
    with Engine(write_tiny_model(tmp_path, shards=3), "--max-model-len", 100) as other:
        assert welcome_of(other, expected=fingerprint).engine.fingerprint == fingerprint


def test_nothing_can_be_read_on_the_wire(engine):
    sent, answered = bytearray(), bytearray()

    async def forward(reader, writer, record):
        while data := await reader.read(65536):
            record += data
            writer.write(data)
        writer.close()

    async def relay(from_frontend, to_frontend):
        from_engine, to_engine = await asyncio.open_connection(*Address.parse(engine.address))
        await asyncio.gather(
            forward(from_frontend, to_engine, sent), forward(from_engine, to_frontend, answered)
        )

    async def run():
        async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
            return await greet(Address(*server.sockets[0].getsockname()), KEY, None)

    welcome = asyncio.run(run())
    tokenizer = welcome.engine.text.tokenizer_json
    assert len(answered) > len(tokenizer)
    for secret in (KEY.derive("proof"), b"version", welcome.shm.ticket, tokenizer[:16]):
        assert secret not in sent + answered
