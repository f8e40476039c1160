import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from hostless.bench.reply import Reply
from hostless.bench.starved_host.report import figures
from hostless.bench.starved_host.streams import Stream, stream_of
from hostless.bench.starved_host.treatments import SPINNERS, Host
from hostless.errors import HostlessError
from support.processes import PATIENCE, gone, wait_until

CPUS = {max(os.sched_getaffinity(0))}
TWO_THREADS = "import sys, threading; threading.Thread(target=sys.stdin.read).start(); print()"


@pytest.fixture
def process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", TWO_THREADS], **pipes) as child:
        child.stdout.readline()
        yield psutil.Process(child.pid)


def while_held(process, state, look):
    async def hold():
        async with Host(process.pid, CPUS).held(state):
            return look()

    return asyncio.run(hold())


@pytest.mark.slow
@pytest.mark.skipif(psutil.cpu_count(logical=False) < 2, reason="the host needs a core of its own")
def test_a_real_engine_admits_and_finishes_a_stream_in_each_state(tiny_model, tmp_path):
    command = [sys.executable, "-P", "-m", "hostless.bench.starved_host", "--model", tiny_model]
    command += ["--rounds", "1", "--tokens", "1500", "--json", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    results = json.loads((tmp_path / "out").read_text())
    streams = {state: stream["whole"] for state, (stream,) in results["ours"].items()}
    assert streams == {"idle": True, "starved": True, "frozen": True}
    assert not set(results["host_cpus"]) & set(results["other_cpus"])


def test_a_starved_host_shares_its_core_with_spinners_that_then_go(process):
    def spinning():
        spinners = set(psutil.Process().children()) - others
        wait_until(lambda: all(each.status() == psutil.STATUS_RUNNING for each in spinners))
        return {each: set(each.cpu_affinity()) for each in spinners}

    others = set(psutil.Process().children())
    Host(process.pid, CPUS).confine()
    spinners = while_held(process, "starved", spinning)
    assert [os.sched_getaffinity(thread.id) for thread in process.threads()] == [CPUS] * 2
    assert list(spinners.values()) == [CPUS] * SPINNERS
    assert all(map(gone, spinners))


def test_a_frozen_host_is_stopped_throughout_or_the_run_does_not_count(process):
    assert while_held(process, "frozen", process.status) == psutil.STATUS_STOPPED
    assert process.status() != psutil.STATUS_STOPPED
    with pytest.raises(HostlessError, match="did not stay stopped"):
        while_held(process, "frozen", lambda: process.send_signal(signal.SIGCONT))


def test_a_stream_that_stalls_is_charged_for_all_the_time_that_it_was_given():
    stalled = Reply(sent_at=10, chunk_times=[11, 11.1, 11.2], first_text=" a")
    assert stream_of(stalled, "a", 50, patience=5) == Stream(0.5, 1000, whole=False)
    assert stream_of(Reply(sent_at=10), "a", 50, patience=5) == Stream(0, None, whole=False)


def test_each_side_is_held_against_its_own_idle_stream_of_that_round():
    def side(**rates):
        return {
            state: [Stream(rate, 9 if rate else None, bool(rate)) for rate in each]
            for state, each in rates.items()
        }

    ours = side(idle=[100, 50], starved=[90, 50], frozen=[100, 49])
    peer = side(idle=[20, 20], starved=[10, 5], frozen=[0, 0])
    peer["starved"][0].others_cores = 0.6
    found = {each.name: each for each in figures(ours, peer, "llama.cpp", "real hardware")}
    starved, frozen = found["Speed kept, host starved"], found["Speed kept, host frozen"]
    assert (starved.ours, starved.peer, frozen.peer) == ([90, 100], [50, 25], [0, 0])
    assert "its arithmetic" in frozen.note
    assert ["idle machine" in each.note for each in (starved, frozen)] == [True, False]
    assert found["A new request's first token, host frozen"].note == "llama.cpp gave none."
