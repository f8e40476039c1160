import asyncio
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from hostless.bench import children, servers
from hostless.bench.checkpoint import Checkpoint, read_checkpoint
from hostless.bench.reply import Reply
from hostless.bench.servers import Launch, attached, running
from hostless.bench.versus_llama_cpp import comparison, workloads
from hostless.bench.versus_llama_cpp.launches import HOSTLESS, peer_launches
from hostless.bench.versus_llama_cpp.report import MEASURES, figures
from hostless.bench.versus_llama_cpp.subject import Subject, check_gguf, read_subject
from hostless.errors import HostlessError
from hostless.testbed.tiny_models import write_tiny_model

CHECKPOINT = Checkpoint({f"word{n}": n for n in range(300)}, 1000, Path(), 300)
SUBJECT = Subject("dense", parameters=500_000, step_bytes=10**8)
WORD_SERVER = [sys.executable, str(Path(__file__).with_name("word_server.py"))]


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


@pytest.fixture
def run_comparison(journal, monkeypatch):
    monkeypatch.setattr(comparison, "SETTLE_S", 0)
    monkeypatch.setattr(workloads, "IDLE_S", 0.1)

    def run(names, rounds, *flags, others=()):
        command = [*WORD_SERVER, f"--journal={journal}", *flags]
        ours, peer = Launch(HOSTLESS, command, os.environ), Launch("peer", command, os.environ)
        plan = comparison.Comparison(ours, lambda slots: [peer, *others], CHECKPOINT, rounds)
        asyncio.run(plan.run(names))
        return plan.samples

    return run


def entries(journal):
    return [json.loads(line) for line in journal.read_text().splitlines()]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.mark.slow
def test_a_whole_run_takes_every_measure_and_leaves_no_process(run_comparison, journal):
    samples = run_comparison(comparison.NAMES, 2)
    assert samples.keys() == MEASURES.keys()
    taken = {name: [len(each) for each in sides.values()] for name, sides in samples.items()}
    assert (taken["start"], taken["streams"], taken["longest_gap"]) == ([2, 2], [2, 2], [2, 1])
    assert samples["long_decode"].keys() == {HOSTLESS, "peer", "peer -fa off"}
    assert not any(is_alive(entry["pid"]) for entry in entries(journal))


@pytest.mark.slow
def test_servers_take_turns_at_going_first_with_identical_prompts(run_comparison, journal):
    run_comparison(["decode", "prefill"], 2)
    prefills = [entry for entry in entries(journal) if len(entry["prompt"]) == 512]
    a, b, c, d = (entry["prompt"] for entry in prefills)
    assert a == b != c == d
    a, b, c, d = (entry["pid"] for entry in prefills)
    assert a == d != b == c


@pytest.mark.slow
def test_only_the_peers_better_launch_goes_on_after_the_heats(run_comparison, journal):
    slow = Launch("slow", [*WORD_SERVER, f"--journal={journal}", "--fault=slow"], os.environ)
    samples = run_comparison(["prefill"], 3, others=[slow])["prefill"]
    assert {name: len(each) for name, each in samples.items()} == {
        HOSTLESS: 3,
        "peer": 3,
        "slow": 2,
    }


@pytest.mark.slow
def test_a_peer_at_a_url_loses_only_the_workloads_that_it_cannot_run(journal, monkeypatch):
    monkeypatch.setattr(comparison, "SETTLE_S", 0)
    command = [*WORD_SERVER, f"--journal={journal}"]
    plan = comparison.Comparison(Launch(HOSTLESS, command, os.environ), lambda _: [], CHECKPOINT, 2)

    async def run():
        async with (
            running(Launch("", [*command, "--fault=small-context"], os.environ)) as peer,
            attached(peer.client.root) as plan.guest,
        ):
            await plan.run(["prefill", "long-decode", "memory"])

    asyncio.run(run())
    sides = [len(plan.samples[name]) for name in ("prefill", "long_decode", "memory")]
    assert (sides, len(plan.samples["long_decode"][HOSTLESS])) == ([2, 1, 1], 2)
    assert ["HTTP 400" in fault for fault in plan.guest_faults] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("cached", r"\(128, 1, 16\)"),
        ("short", r"\(128, 0, 15\)"),
        ("wrong-word", "logit_bias"),
        ("stream-ends", "outlast"),
    ],
)
def test_a_sample_that_would_mislead_stops_the_run(run_comparison, journal, fault, complaint):
    with pytest.raises(HostlessError, match=complaint):
        run_comparison(["long-prompt"], 1, f"--fault={fault}")
    assert not any(is_alive(entry["pid"]) for entry in entries(journal))


async def start(command):
    async with running(Launch("peer", command, os.environ)):
        pass


def test_a_server_that_cannot_start_gives_its_last_line(tmp_path):
    with pytest.raises(HostlessError, match=r"peer exited with status 3 .*'bad file'"):
        asyncio.run(start(["sh", "-c", "echo loading; echo bad file >&2; exit 3"]))
    with pytest.raises(HostlessError, match=r"cannot run .*No such file"):
        asyncio.run(start([str(tmp_path / "missing")]))


def test_a_stuck_server_that_ignores_sigterm_is_ended_with_its_child(journal, monkeypatch):
    monkeypatch.setattr(servers, "START_TIMEOUT_S", 0.5)
    monkeypatch.setattr(children, "STOP_TIMEOUT_S", 0.5)
    script = 'trap "" TERM; sleep 60 & echo $$ $! > "$0"; wait'
    with pytest.raises(HostlessError, match="not ready"):
        asyncio.run(start(["sh", "-c", script, str(journal)]))
    pids = [int(pid) for pid in journal.read_text().split()]
    assert eventually(lambda: not any(map(is_alive, pids)))


def test_a_server_dies_with_a_benchmark_that_is_killed(journal):
    program = """
import asyncio, os, sys
from hostless.bench.servers import Launch, attached, running
command = ["sh", "-c", 'echo $$ > "$0"; exec sleep 60', sys.argv[1]]
asyncio.run(running(Launch("peer", command, os.environ)).__aenter__())
"""
    with subprocess.Popen([sys.executable, "-P", "-c", program, journal]) as benchmark:
        started = eventually(lambda: journal.exists() and journal.read_text())
        benchmark.kill()
    assert eventually(lambda: not is_alive(int(started)))


def test_the_peer_runs_with_both_wait_policies_whatever_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    launches = peer_launches("llama-server", "f16.gguf", threads=2, slots=8)
    assert [launch.environment.get("OMP_WAIT_POLICY") for launch in launches] == [None, "passive"]


def test_decode_speed_leaves_out_every_token_of_the_first_chunk():
    async def stream(*_):
        counts = {"input_tokens": 16, "cached_tokens": 0, "output_tokens": 128}
        return Reply(0, 9, [1, 2, 3], first_text=" word0 word0", **counts)

    server = servers.AnyServer("peer", SimpleNamespace(stream=stream), "words")
    assert asyncio.run(workloads.Workloads(server, CHECKPOINT).decode()) == {"decode": 63}


@pytest.mark.parametrize(("start", "end", "gap"), [(10.5, 11.5, 1), (10.5, 13, 5), (9, 11, 10)])
def test_the_longest_gap_is_one_that_overlaps_the_prompt(start, end, gap):
    assert workloads.longest_gap([0, 10, 11, 12, 17, 40], start, end) == gap


def test_each_ratio_is_against_the_peer_that_is_better_at_that_measure():
    samples = {HOSTLESS: [90, 120, 500], "spinning": [80, 80, 900], "passive": [100, 100, 100]}
    measures = {"start": samples, "decode": samples, "idle": {HOSTLESS: [1], "passive": [0]}}
    found = figures(measures, SUBJECT, "real hardware", judged=True)
    assert [(each.peer_name, each.ratio, each.met) for each in found] == [
        ("passive", 1.2, False),
        ("spinning", 80 / 120, False),
        ("passive", None, True),
    ]


@pytest.mark.parametrize(
    ("kind", "gigabytes", "met"),
    [("dense", 15, False), ("dense", 14, True), ("int8", 14, False), ("experts", 15, True)],
)
def test_only_a_dense_models_decode_may_be_met_by_bandwidth(kind, gigabytes, met):
    samples = {"decode": {HOSTLESS: [125], "peer": [100]}, "bandwidth": {HOSTLESS: [gigabytes]}}
    decode, share = figures(samples, replace(SUBJECT, kind=kind), "real hardware", judged=True)
    assert (decode.met, share.ours) == (met, [pytest.approx(1250 / gigabytes)])


def test_a_gguf_in_the_other_format_is_refused(tmp_path):
    (gguf := tmp_path / "f16.gguf").write_bytes(bytes(1_010_000))
    check_gguf(str(gguf), SUBJECT, "none")
    with pytest.raises(HostlessError, match="--outtype q8_0"):
        check_gguf(str(gguf), SUBJECT, "int8")


def test_a_step_reads_only_the_chosen_experts(tmp_path):
    def subject(chosen, quantization="none"):
        folder = write_tiny_model(tmp_path / f"{chosen}{quantization}", "mixtral")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"num_experts_per_tok": chosen}))
        return read_subject(str(folder), quantization), config

    (one, config), (two, _), (int8, _) = subject(1), subject(2), subject(1, "int8")
    expert = 3 * config["hidden_size"] * config["intermediate_size"] * config["num_hidden_layers"]
    assert (one.kind, two.step_bytes - one.step_bytes) == ("experts", 2 * expert)
    assert (int8.kind, int8.step_bytes < 0.7 * one.step_bytes) == ("int8", True)


@pytest.mark.slow
def test_a_checkpoint_gives_its_tensor_bytes_and_enough_words_for_every_round():
    checkpoint = read_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert checkpoint.tensor_bytes == 2 * 134_515_008
    prompts_per_round = 1 + 1 + workloads.STREAMS + 3
    assert len(checkpoint.word_ids) > (comparison.MAX_ROUNDS + 1) * prompts_per_round
