import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from hostless.bench.frontend.connection import Connection
from hostless.bench.frontend.soak import Soak
from hostless.bench.frontend.streaming import Round, Streaming

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
SOUND = Soak(
    streams=10,
    open_at_once=10,
    whole=6,
    left_queued=1,
    left_in_prefill=1,
    left_mid_stream=1,
    ends={"length": 16, "abort": 3, "error": 0},
    abandoned_prompt_tokens=500,
    held_credits=0,
    free_blocks=64,
    total_blocks=64,
    mebibytes={"frontend": [50, 60, 60, 62, 62]},
)


@pytest.mark.slow
def test_every_part_runs_on_real_processes(tiny_model, tmp_path):
    sizes = "--streams 4 --tokens 24 --rounds 1 --requests 3 --soak-streams 4 --soak-requests 18"
    command = [sys.executable, "-P", "-m", "hostless.bench.frontend", *sizes.split()]
    command += ["--model", tiny_model, "--json", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (tmp_path / "out").exists(), done.stderr
    figures = json.loads((tmp_path / "out").read_text())

    for side in ("frontend", "peer"):
        (measured,) = figures["streaming"][side]
        assert 0 < measured["tokens"] <= 4 * 24
        assert measured["cpu_seconds"] > 0
    for times in figures["first-token"]["cases"].values():
        assert len(times["whole"]) == len(times["peer"]) == 3
        assert all(0 < d < w for d, w in zip(times["device"], times["whole"], strict=True))
    soak = Soak(**figures["soak"])
    assert (soak.whole, soak.left) == (18, 9)
    assert done.returncode == bool(soak.problems())
    assert (soak.ends["error"], soak.held_credits, soak.free_blocks) == (0, 0, soak.total_blocks)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"ends": {"length": 16, "abort": 3, "error": 1}}, "1 requests failed"),
        ({"ends": {"length": 16, "abort": 0, "error": 0}}, "0 were cancelled"),
        ({"ends": {"length": 17, "abort": 2, "error": 0}}, "17 requests ran to their end"),
        ({"open_at_once": 9}, "only 9 of 10 streams"),
        ({"free_blocks": 63}, "1 blocks are still held"),
        ({"held_credits": 2}, "credits are still held"),
        ({"mebibytes": {"engine": [50, 60, 61, 62, 63]}}, "the engine grew by 3.0 MiB"),
        ({"mebibytes": {"engine": [50, 60, 60, 69, 69]}}, "the engine grew by 9.0 MiB"),
    ],
)
def test_the_soak_names_each_fault(fault, words):
    assert not SOUND.problems()
    (problem,) = replace(SOUND, **fault).problems()
    assert words in problem


@pytest.mark.parametrize(("writes", "verdict"), [(40_000, True), (20_000, None)])
def test_a_rate_counts_only_if_tokens_had_their_own_writes(writes, verdict):
    rounds = [Round(tokens=40_000, writes=writes, cpu_seconds=1, step_seconds=0.02)]
    assert [figure.met for figure in Streaming(256, rounds, rounds).figures()] == [verdict]


def recorded(data, size):
    async def record():
        connection = Connection()
        for start in range(0, len(data), size):
            connection.data_received(data[start : start + size])
        connection.connection_lost(None)
        return connection.recording()

    return asyncio.run(record())


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_writes_are_counted_however_they_are_read(size):
    writes = [EVENT, EVENT * 2]
    stream = HEAD + b"".join(b"%x\r\n%b\r\n" % (len(data), data) for data in writes)
    whole = recorded(stream + b"0\r\n\r\n", size)
    assert (whole.writes, len(whole.reply.chunk_times), whole.reply.failure) == (writes, 3, None)
    assert recorded(stream, size).reply.failure == "the stream was cut short"
    assert "503" in recorded(b"HTTP/1.1 503 Service Unavailable\r\n\r\n", size).reply.failure
