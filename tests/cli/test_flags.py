import argparse
import re
from pathlib import Path

import pytest

from hostless.cli import arguments, engine_flags
from hostless.cli.parser import parse
from hostless.gpu_runtime.options import EngineOptions

MANUAL = Path(__file__).parents[2] / "docs/commands.md"


@pytest.mark.parametrize(
    ("text", "value"),
    [("7", 7), (" 1_000\r", 1000), ("8k", 8000), ("8K", 8192), ("25.6k", 25600), ("1M", 2**20)],
)
def test_a_count_may_have_a_suffix(text, value):
    assert arguments.count(1, 2**20)(text) == value


@pytest.mark.parametrize("text", ["", "0", "-1", "1.5", "1e3", "2M", "8kb", "nan", "9" * 5000])
def test_a_bad_count_is_refused_with_its_range(text):
    with pytest.raises(argparse.ArgumentTypeError, match="from 1 to 1048576"):
        arguments.count(1, 2**20)(text)


@pytest.mark.parametrize("text", ["", "0.5", "nan", "inf", "-inf", "1e9", "5s"])
def test_a_bad_time_is_refused_with_its_range(text):
    with pytest.raises(argparse.ArgumentTypeError, match="seconds from 1 to"):
        arguments.seconds(1)(text)


@pytest.mark.parametrize(
    "options",
    [
        EngineOptions(model="owner/name"),
        EngineOptions(model="--looks_like=a flag"),
        EngineOptions(
            model="-é 'x'",
            device="cpu",
            load_format="dummy",
            seed=2**63,
            threads=3,
            gpu_memory_utilization=0.123456789,
            loop="graph",
            max_model_len=2**24,
            max_num_seqs=5,
            max_num_batched_tokens=77,
            kv_cache_tokens=2**31,
            enable_prefix_caching=False,
            frontend_timeout=1.0000001,
        ),
    ],
)
def test_options_survive_the_trip_to_the_engines_command_line(options):
    args = parse(["engine", "--listen", "1", *engine_flags.engine_arguments(options)])
    engines_own = {"served_model_name": [], "role": "both"}
    assert vars(engine_flags.engine_options(args)) == vars(options) | engines_own


def test_underscores_are_taken_in_flags_and_kept_in_values():
    args = parse(["serve", "a_b", "--max_model_len=1_0", "--served_model_name=c_d"])
    assert (args.model, args.max_model_len, args.served_model_name) == ("a_b", 10, ["c_d"])


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["serve"], "MODEL"),
        (["serve", "m", "--port", "65536"], "--port"),
        (["serve", "m", "--device", "tpu"], "--device"),
        (["serve", "m", "--loop", "for"], "--loop"),
        *[
            (["serve", "m", "--gpu-memory-utilization", share], "above 0 and up to 1")
            for share in ("0", "1.01", "90", "90%", "nan")
        ],
        (["serve", "m", "--thread", "2"], "--thread"),
        (["serve", "m", "two\nlines"], r"two\nlines"),
        (["serve", "m", "--served-model-name", ""], "--served-model-name"),
        (["serve", "m", "--served-model-name", "\udce9"], "--served-model-name"),
        (["engine", "m"], "--listen"),
        (["engine", "m", "--listen", "localhost"], "HOST:PORT"),
        (["frontend", "--engine", "http://localhost:1"], "URL"),
        (["frontend", "--engine", "localhost:0"], "port 0"),
    ],
)
def test_a_bad_command_line_is_one_line_that_points_to_the_right_help(capsys, words, named):
    with pytest.raises(SystemExit, match="2"):
        parse(words)
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line
    assert f"`hostless {words[0]} --help`" in line


@pytest.mark.parametrize("command", ["serve", "engine", "frontend"])
def test_the_manual_has_every_flag(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        parse([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    flags = set(re.findall(r"--[a-z-]+", usage))
    assert "--shutdown-timeout" in flags
    assert flags <= set(re.findall(r"--[a-z-]+", MANUAL.read_text()))
