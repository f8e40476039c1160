import json
import sys
from argparse import Namespace

import msgspec
import pytest

from hostless.bench.simulator import reuse
from hostless.bench.simulator.profile import read_profile
from hostless.cli.parser import parse
from hostless.errors import HostlessError
from support.processes import run_hostless
from support.simulated import PROFILE

CLUSTER = """
model = "round"
[[frontend]]
routing = "round-robin"
[[engine]]
role = "prefill"
kv-cache-tokens = 32000
[[engine]]
role = "decode"
count = 2
gpus = 2
[[pool]]
memory = "16MiB"
"""


def write_trace(path, timestamps):
    records = [
        {"timestamp": ms, "input_length": 700, "output_length": 5, "hash_ids": [0, 1 + n]}
        for n, ms in enumerate(timestamps)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.toml").write_text(CLUSTER)
    (tmp_path / "profile.json").write_bytes(msgspec.json.encode(PROFILE))
    write_trace(tmp_path / "trace.jsonl", range(0, 40_000, 1000))

    def run(*flags):
        given = ["--trace=trace.jsonl", "--profile=profile.json", "--goal-ttft=0.2"]
        args = parse(["simulate", "cluster.toml", *given, *flags])
        assert args.run(args) == 0
        return capsys.readouterr().out

    return run


def test_the_table_says_of_each_part_that_it_is_simulated(simulate):
    heading, *sections = simulate().split("\n\n")
    assert heading.startswith(
        "Simulated: 1 prefill engine of 32,000 KV tokens, 4 decode engines of 65,536 KV tokens, "
        "1 pool of 65,536, round-robin routing"
    )
    assert "measured on paper" in heading
    assert "The file has GPUs; the costs are a CPU's." in heading
    assert ["simulated" in section.lower() for section in sections] == [True] * 6
    assert sections[0].startswith("40 completed and 0 refused")


def test_the_json_has_the_figures_of_the_part_and_pace_that_were_asked_for(simulate, tmp_path):
    flags = "--num-prompts=11", "--trace-speed=2", "--trace-shrink=4", "--search-runs=3"
    result = json.loads(simulate("--json", "--result-filename=out.json", *flags))
    assert result == json.loads((tmp_path / "out.json").read_text())
    assert (result["simulated"], result["offered_requests_per_s"]) == (True, 11 / 5)
    assert result["figures"]["input_tokens"] == 11 * 175
    assert result["figures"]["reused_tokens"]["total"] == 10 * 128
    assert len(result["search"]["trials"]) == 4


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--num-prompts=1",)])
def test_the_plot_says_that_it_is_simulated(simulate, tmp_path, flags):
    simulate("--plot=out.svg", "--search-runs=2", *flags)
    assert "Simulated: 1 prefill engine" in (tmp_path / "out.svg").read_text()


def test_a_trace_that_comes_at_once_and_is_all_refused_still_gets_a_report(simulate, tmp_path):
    (tmp_path / "cluster.toml").write_text('model = "round"\n[[engine]]\nmax-model-len = 100')
    write_trace(tmp_path / "trace.jsonl", [5, 5])
    output = simulate()
    assert "2 refused: longer than any engine's context" in output
    assert "no rate to search for" in output


def test_the_shipped_profile_needs_no_model(simulate):
    result = json.loads(simulate("--json", "--profile=h100-llama-3-8b", "--num-prompts=1"))
    assert "No real NIC" in result["profile"]["sources"]["link"]
    assert any("The file names round" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("name", "text", "flag", "cause"),
    [
        ("profile.json", "{", "--json", "profile.json is no profile"),
        ("profile.json", '{"format": 1}', "--json", "missing required field `model`"),
        ("profile.json", '{"format": 2}', "--json", "has format 2, and this release reads 1"),
        ("unused", "", "--profile=h100", r"no profile 'h100'.*\(h100-llama-3-8b\)"),
        ("unused", "", "--profile=nowhere/new.json", "no folder"),
        (
            "trace.jsonl",
            "TIMESTAMP,ContextTokens,GeneratedTokens\n1023-01-01 00:00:00,5,5\n"
            "2023-01-01 00:00:00,5,5\n",
            "--json",
            "over a century",
        ),
        ("unused", "", "--plot=out.doc", "no known format"),
        (
            "cluster.toml",
            '[[engine]]\nmodel = "a"\n[[engine]]\nmodel = "b"',
            "--json",
            "engines of several models",
        ),
        ("cluster.toml", 'model = "a"\n[[engine]]\nmax-model-len = 5000', "--json", "4096"),
    ],
)
def test_bad_input_gets_its_cause(simulate, tmp_path, name, text, flag, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(HostlessError, match=cause):
        simulate(flag)
    assert (tmp_path / name).read_text() == text


def test_a_plot_without_matplotlib_names_the_extra(simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(HostlessError, match=r"hostless\[plots\]"):
        simulate("--plot=out.png")


def test_a_file_for_gpus_is_not_measured_on_a_cpu(simulate, tmp_path):
    (tmp_path / "cluster.toml").write_text('model = "round"\n[[engine]]\ngpus = 1')
    words = "simulate", "cluster.toml", "--trace=trace.jsonl", "--profile=new.json"
    result = run_hostless(*words, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert "none to measure" in result.stderr


@pytest.mark.slow
def test_a_profile_is_measured_on_a_real_engine_once(simulate, tmp_path, tiny_model):
    (tmp_path / "cluster.toml").write_text(
        f'model = "{tiny_model}"\n[[engine]]\ndevice = "cpu"\nthreads = 1\nmax-num-seqs = 8'
    )
    words = "simulate", "cluster.toml", "--trace=trace.jsonl", "--json"
    first, again = (run_hostless(*words, env={"XDG_CACHE_HOME": str(tmp_path)}) for _ in range(2))
    assert (first.returncode, again.stdout) == (0, first.stdout), first.stderr
    assert ("Measuring" in first.stderr, "Measuring" in again.stderr) == (True, False)
    [path] = (tmp_path / "hostless" / "profiles").iterdir()
    profile = read_profile(path)
    assert (profile.device, profile.max_positions) == ("cpu", 2048)
    assert "1 thread" in profile.measured_on
    assert "up to 1536 tokens" in profile.sources["step_seconds"]
    assert profile.sources["link"].startswith("Measured: the mover over shm")
    assert json.loads(first.stdout)["figures"]["completed"] == 40


def test_the_benchmark_of_reuse_compares_four_clusters(tmp_path):
    write_trace(trace := tmp_path / "trace.jsonl", range(0, 12_000, 1000))
    figures = reuse.measure(Namespace(trace=str(trace))).figures
    assert [figure.ours for figure in figures] == [[100]] * 4
    assert [figure.met for figure in figures] == [True, None, None, None]
