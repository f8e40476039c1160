import argparse
import json

import pytest

from hostless.bench.traces import read_trace
from hostless.cli import bench
from hostless.errors import HostlessError

MOONCAKE = """\
{"timestamp": 1000, "input_length": 1100, "output_length": 40, "hash_ids": [0, 1, 2]}
{"timestamp": 1400, "input_length": 1500, "output_length": 0, "hash_ids": [0, 1, 9]}
{"timestamp": 1200, "input_length": 600, "output_length": 7, "hash_ids": [0, 7]}
"""
AZURE = """\
TIMESTAMP,ContextTokens,GeneratedTokens
2024-02-29 23:59:59.7500000,700,3
2024-03-01 00:00:00.0000000,700,5
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "a trace"
        path.write_bytes(text.encode(encoding))
        return path

    return save


def replay(*arguments):
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    return bench.run(parser.parse_args([*map(str, arguments)]))


def shared_words(first, second):
    pairs = zip(first.split(), second.split(), strict=False)
    return next(place for place, (a, b) in enumerate(pairs) if a != b)


def test_mooncake_requests_come_in_order_of_arrival(saved):
    requests = read_trace(saved(MOONCAKE)).requests
    assert [request.seconds for request in requests] == pytest.approx([0, 0.2, 0.4])
    assert [request[1:3] for request in requests] == [(1100, 40), (600, 7), (1500, 1)]


@pytest.mark.parametrize("shrink", [1, 32])
def test_prompts_share_what_their_hash_ids_do(saved, shrink):
    trace = read_trace(saved(MOONCAKE)).shrunk(shrink)
    first, short, long = (trace.text(request) for request in trace.requests)
    assert len(long.split()) == -(-1500 // shrink)
    assert shared_words(first, short) == 512 // shrink
    assert shared_words(first, long) == 1024 // shrink
    assert shared_words(first, trace.text(trace.requests[0], seed=1)) == 0


def test_azure_prompts_share_nothing(saved):
    trace = read_trace(saved(AZURE))
    assert [request[:3] for request in trace.requests] == [(0, 700, 3), (0.25, 700, 5)]
    assert shared_words(*map(trace.text, trace.requests)) == 0


@pytest.mark.parametrize("text", [MOONCAKE, AZURE])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_saved_on_windows_reads_the_same(saved, text, encoding):
    expected = read_trace(saved(text))
    assert read_trace(saved(f"\n{text}\n".replace("\n", "\r\n"), encoding)) == expected


def test_a_spreadsheets_csv_reads_the_same(saved):
    expected = read_trace(saved(AZURE))
    rows = [line.split(",")[::-1] for line in AZURE.lower().splitlines()]
    text = "".join(f'"{a}"; {b};{c};\n' for a, b, c in rows) + ";;;\n"
    assert read_trace(saved(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no request"),
        (AZURE.splitlines()[0], "holds no request"),
        ("when,ContextTokens\n", "line 1: there is no column TIMESTAMP"),
        (AZURE + "01/02/2024,1,1\n", "line 4: '01/02/2024' is not like"),
        (AZURE + "2024-03-01,-1,1\n", "line 4: '-1' is not a count"),
        (AZURE + "2024-03-01,1,234,5\n", "line 4: it has 4 cells, not 3"),
        (MOONCAKE + '{"timestamp": 1}\n', "line 4: .*input_length"),
        (MOONCAKE[:-20], "line 3: .*truncated"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(saved, text, message):
    with pytest.raises(HostlessError, match=message):
        read_trace(saved(text))


def test_a_replay_sends_each_request_in_its_time(server, saved, capsys):
    flags = ["--trace-shrink=2", "--trace-speed=0.5", "--json"]
    assert replay(server.url, "--trace", saved(MOONCAKE), *flags) == 0
    result = json.loads(capsys.readouterr().out)
    bodies = [body for *_, body in server.requests]
    assert [body["max_tokens"] for body in bodies] == [20, 4, 1]
    assert shared_words(bodies[0]["prompt"], bodies[2]["prompt"]) >= 512
    assert (result["input_tokens"], result["load"]["num_prompts"]) == (1600, 3)
    assert result["duration_s"] > 0.5  # the last is due after 0.8 s


def test_num_prompts_takes_the_first_of_a_trace(server, saved):
    assert replay(server.url, "--trace", saved(AZURE + "cut sho"), "--num-prompts=1") == 0
    assert [body["max_tokens"] for *_, body in server.requests] == [3]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--trace-speed=2"], "--trace-speed needs a trace"),
        (["--trace=x", "--request-rate=inf"], "--request-rate does not go with it"),
        (["--trace=no such trace"], "Cannot read no such trace"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(server, flags, message):
    with pytest.raises(HostlessError, match=message):
        replay(server.url, *flags)
    assert server.requests == []
