"""The product over real verbs, on soft-RoCE."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import openai
import pytest

from hostless.testbed.roce.pair import MTU
from support.clients import health
from support.deployments import ENDLESS
from support.links import generate, request
from support.numerics import random_ids
from support.processes import HOSTLESS, Engine
from support.testbeds import give_up, need_packages

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

NO_PYVERBS = 77
PROMPT = list(range(5, 45))
# Opcodes of InfiniBand's base transport header, for reliable connections.
WRITES = {6: "first", 7: "middle", 8: "last", 10: "only"}
READ_REQUEST, READ_RESPONSES, ACKNOWLEDGE = 12, {13, 14, 15, 16}, 17
# Offsets in a slot.
COMMAND_HEAD, EVENT_TAIL, HEARTBEAT, DEVICE_WORDS, COMMAND_RING = 0, 8, 24, 128, 256


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, timeout=300)


def replies_of(server):
    """A greedy completion and a sampled, streamed chat, with their logprobs."""
    settings = {"model": "tiny", "max_tokens": 12, "extra_body": {"ignore_eos": True}}
    with client_of(server) as client:
        completion = client.completions.create(prompt=PROMPT, temperature=0, logprobs=2, **settings)
        chunks = client.chat.completions.create(
            messages=[{"role": "user", "content": "Hello!"}],
            temperature=1,
            seed=7,
            logprobs=True,
            stream=True,
            **settings,
        )
        logprobs = [chunk.choices[0].logprobs for chunk in chunks]
    sampled = [(t.bytes, t.logprob) for each in logprobs if each for t in each.content]
    assert len(sampled) == len(completion.choices[0].logprobs.tokens) == 12
    return completion.choices[0], sampled


@contextmanager
def endless_stream(server):
    """Yields an iterator of each token's logprob, which tells tokens apart better than text."""
    with (
        client_of(server) as client,
        client.completions.create(
            model="tiny",
            prompt=PROMPT,
            max_tokens=ENDLESS,
            temperature=0,
            logprobs=0,
            stream=True,
            extra_body={"ignore_eos": True},
        ) as chunks,
    ):
        yield (value for chunk in chunks for value in chunk.choices[0].logprobs.token_logprobs)


def assert_breaks_cleanly(deployment, over_shm, harm):
    """Does the harm mid-stream. The stream must end in an error, with no wrong token before it."""
    with endless_stream(deployment) as stream:
        received = list(islice(stream, 4))
        harm()
        with pytest.raises(openai.APIError, match="connection to the engine failed"):
            received += stream
    with endless_stream(over_shm) as stream:
        assert received == list(islice(stream, len(received)))
    assert health(deployment) == 503


def assert_recovers(deployment, over_shm):
    deployment.await_service()
    assert replies_of(deployment) == replies_of(over_shm)
    assert_all_is_freed(deployment)


def assert_all_is_freed(deployment, connections=2):
    """The observer has a connection too."""
    status = deployment.await_status(
        lambda page: (page["running"], page["connections"]) == (0, connections)
    )
    assert (status["waiting"], status["free_blocks"]) == (0, status["total_blocks"])


def decode(pcap, *fields):
    """Each packet's fields as tshark reads them; None where it has no such field."""
    need_packages({"tshark": shutil.which("tshark")})
    command = ["tshark", "-n", "-r", pcap, "-T", "fields", *(f"-e{field}" for field in fields)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [[value or None for value in line.split("\t")] for line in lines]


def test_auto_chooses_verbs_and_both_ends_say_on_what(deployment):
    pair = deployment.pair
    for process, address in (
        (deployment.frontend, pair.frontend.address),
        (deployment.engine, pair.engine.address),
    ):
        assert f"verbs on rxe0 port 1, RoCE v2, GID 1 ({address}), MTU 4096" in process.stderr


def test_the_openai_client_gets_the_same_tokens_as_over_shm(deployment, over_shm):
    assert replies_of(deployment) == replies_of(over_shm)


def test_with_the_host_stopped_requests_run_on_one_sided_operations_alone(
    deployment, over_shm, tmp_path
):
    with deployment.frozen_host(), deployment.pair.capture(tmp_path / "link.pcap") as pcap:
        assert replies_of(deployment) == replies_of(over_shm)
        with endless_stream(deployment) as stream:
            next(stream)
        assert_all_is_freed(deployment)  # so the cancel has arrived too

    packets = decode(pcap, "ip.src", "infiniband.bth.opcode", "tcp.len", "udp.dstport")
    assert not [size for _, _, size, _ in packets if size not in (None, "0")]
    assert {port for *_, port in packets} <= {"4791", None}
    classes = {int(field, 16) for field, port in decode(pcap, "ip.dsfield", "udp.dstport") if port}
    assert classes == {deployment.traffic_class}
    sent = {node.address: set() for node in deployment.pair.nodes}
    for source, opcode, *_ in packets:
        if opcode is not None:
            sent[source].add(int(opcode))
    assert {10, READ_REQUEST} <= sent[deployment.pair.frontend.address] <= {*WRITES, READ_REQUEST}
    assert sent[deployment.pair.engine.address] <= {*READ_RESPONSES, ACKNOWLEDGE}


def test_a_request_is_two_writes_and_a_poll_at_most_two_reads(deployment, tmp_path):
    with deployment.pair.capture(tmp_path / "link.pcap") as pcap, client_of(deployment) as client:
        client.completions.create(model="tiny", prompt=PROMPT, max_tokens=6, temperature=0)

    fields = [f"infiniband.{name}" for name in ("bth.psn", "bth.opcode", "reth.va", "reth.r_key")]
    # By sequence number, so that a packet that was sent again counts once.
    operations = {
        psn: (int(opcode) == READ_REQUEST, int(address, 16), key)
        for psn, opcode, address, key in decode(pcap, *fields)
        if address is not None
    }.values()
    (slot_key,) = {key for is_read, _, key in operations if not is_read}
    slot = min(address for *_, address, key in operations if key == slot_key)
    in_slot = [(is_read, address - slot) for is_read, address, key in operations if key == slot_key]
    writes = [at for is_read, at in in_slot if not is_read and at not in (EVENT_TAIL, HEARTBEAT)]
    assert [min(at, COMMAND_RING) for at in writes] == [COMMAND_RING, COMMAND_HEAD]
    reads = Counter(at == DEVICE_WORDS for is_read, at in in_slot if is_read)
    assert 0 < reads[False] <= min(reads[True], 7)


def test_pyverbs_drives_the_engine_from_the_protocol_document_alone(deployment, long_model):
    peer = [sys.executable, Path(__file__).with_name("pyverbs_peer.py"), deployment.address, "8"]
    with client_of(deployment) as client:  # so that the peer's own block names can hit
        client.completions.create(model="tiny", prompt=PROMPT, max_tokens=1)
    answer = deployment.pair.frontend.run([*peer, *map(str, PROMPT)], env=deployment.environment)
    if answer.returncode == NO_PYVERBS:
        give_up(answer.stderr)
    assert answer.returncode == 0, answer.stderr
    with Engine(long_model, "--max-num-seqs", 4, env=deployment.environment) as engine:
        (expected,) = generate(engine, request(PROMPT, 8))
    reply = json.loads(answer.stdout)
    assert (reply["tokens"], reply["cached_tokens"]) == (expected.ids, 32)
    assert_all_is_freed(deployment)


def test_the_doctor_finds_soft_roce_and_makes_a_transfer_over_it(deployment):
    node = deployment.pair.frontend
    command = [*HOSTLESS, "doctor", "--json", "--engine", deployment.address]
    node.set_mtu(1500)
    try:
        report = json.loads(node.run(command, env=deployment.environment).stdout)
    finally:
        node.set_mtu(MTU)
    found = {finding["check"]: finding for finding in report["findings"]}
    choice = f"rxe0 port 1, RoCE v2, GID 1 ({node.address})"
    assert found["choice"]["detail"] == choice
    assert found["fabric"]["detail"] == f"verbs on {choice}, MTU 1024"
    assert found["mtu"]["status"] == "warning"
    for check in ("libibverbs", "device-file", "provider", "memlock", "transfer", "device"):
        assert found[check]["status"] == "ok"


def test_a_cut_link_heals_with_a_new_queue_pair_and_the_smaller_mtu(deployment, over_shm):
    pair = deployment.pair
    assert_breaks_cleanly(deployment, over_shm, pair.cut)
    pair.engine.set_mtu(1500)
    try:
        pair.restore()
        assert_recovers(deployment, over_shm)
    finally:
        pair.engine.set_mtu(MTU)
    assert f"({pair.frontend.address}), MTU 1024" in deployment.frontend.stderr
    deployment.engine.wait_for("is revoked: .*heartbeat")


def test_a_killed_engine_is_followed_through_its_restart(deployment, over_shm):
    assert_breaks_cleanly(deployment, over_shm, deployment.engine.kill)
    deployment.start_engine()
    assert_recovers(deployment, over_shm)


def test_a_killed_frontend_leaves_nothing_and_another_takes_its_place(deployment, over_shm):
    with endless_stream(deployment) as stream:
        next(stream)
        deployment.frontend.kill()
    assert_all_is_freed(deployment, connections=1)
    deployment.start_frontend()
    # The engine's guest is idle while the frontend starts, so this costs no time.
    limited = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"]
    command = [*limited, *deployment.engine_command("127.0.0.1:0"), "--fabric", "verbs"]
    refusal = deployment.pair.engine.run(command, env=deployment.environment)
    assert refusal.returncode == 1
    for part in ("bytes of locked memory", "limit is 65,536", "memlock unlimited"):
        assert part in refusal.stderr.splitlines()[-1]
    assert_recovers(deployment, over_shm)


def test_blocks_move_while_the_sources_host_is_stopped_and_else_are_recomputed(deployment):
    """It is last, since the engine goes on dialling its peer."""
    with deployment.decode_engine() as peer:
        deployment.assert_pulls_by_verbs(peer, [random_ids(200, seed) for seed in range(3)], 4)
