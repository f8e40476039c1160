import importlib.util
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from hostless.bench.starved_host.report import figures
from hostless.bench.starved_host.streams import Stream
from hostless.bench.starved_host.treatments import STATES
from hostless.bench.suite import runner
from hostless.bench.suite.needs import Setup
from hostless.bench.suite.parts import Part, catalogue, select
from hostless.bench.suite.records import Folder, Record, Run
from hostless.bench.suite.session import run_parts, write_report
from hostless.cli.parser import parse
from hostless.errors import HostlessError
from support.processes import gone, run_hostless, wait_until


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setitem(runner._ENVIRONMENT, "PYTHONPATH", str(Path(__file__).parent))
    return Folder(tmp_path / "out")


def part(name, behaviour="pass", rate=30, **more):
    return Part(name, name.title(), 1, ["fake_part", behaviour, str(rate), "--json"], **more)


def lack():
    raise HostlessError("there is no widget; get one")


def run(folder, *parts, limit=None):
    return run_parts(parts, folder, limit, print)


def report(folder):
    write_report(folder, [], print)
    return (folder.path / "results.md").read_text()


def outcomes(folder):
    return {record.part: record.outcome for record in folder.records()}


def wait_for_its_processes_to_go(log):
    for pid in map(int, log.read_text().split()):
        wait_until(lambda pid=pid: not psutil.pid_exists(pid) or gone(psutil.Process(pid)))


def test_a_part_that_fails_or_cannot_run_costs_no_other(folder):
    parts = [part("a", "crash"), part("b", needs=[lack]), part("c", "silent"), part("d", "fault")]
    assert not run(folder, *parts, part("e", rate=15, wants=[lack]))
    assert list(outcomes(folder).values()) == ["failed", "skipped", "failed", "failed", "passed"]
    page = report(folder)
    assert "| a | failed | it had a crash (more in logs/a.log) |" in page
    assert "| b | skipped | there is no widget; get one |" in page
    assert "| c | failed | it gave no figures |" in page
    assert "**This run did not pass**: it had a fault" in page
    assert "| Rate (1/s) | 15.0 | 10.0 | 1.50× | 2.00×, **missed** |" in page
    assert "It ran with no peer: there is no widget" in page
    assert "1 of 2 targets are met" in page


def test_runs_add_up_and_only_new_figures_replace_old_ones(folder):
    assert run(folder, part("a"), part("b"), part("c"))
    run(folder, part("a", rate=40), part("b", "crash"), part("c", needs=[lack]), part("d"))
    assert [record.run.figures[0].ours for record in folder.records()] == [[40], [30], [30], [30]]
    assert report(folder).count("A later attempt gave no figures") == 1


def test_a_part_that_outlasts_its_limit_is_ended_with_all_that_it_started(folder):
    assert not run(folder, part("a", "hang"), limit=0.5)
    assert outcomes(folder) == {"a": "timed out"}
    wait_for_its_processes_to_go(folder.path / "logs/a.log")


def test_ctrl_c_keeps_what_was_finished_and_starts_no_more(folder):
    program = """
import sys
from hostless.bench.suite import parts
from hostless.cli.main import main
def fake(name):
    return parts.Part(name, name, 1, ["fake_part", name, "30", "--json"])
parts.catalogue = lambda setup: [fake("pass"), fake("interrupt"), fake("crash")]
sys.exit(main())
"""
    launcher, env = (
        [sys.executable, "-P", "-c", program],
        {"PYTHONPATH": str(Path(__file__).parent)},
    )
    done = run_hostless("bench", "suite", "--output", folder.path, launcher=launcher, env=env)
    assert (done.returncode, done.stderr) == (130, "")
    assert outcomes(folder) == {"interrupt": "interrupted", "pass": "passed"}
    assert "3.00×" in (folder.path / "results.md").read_text()
    wait_for_its_processes_to_go(folder.path / "logs/interrupt.log")


@pytest.mark.slow
def test_plots_are_drawn_from_saved_results_and_come_out_the_same(folder):
    def side(*rates):
        return {state: [Stream(rate, 9, True)] for state, rate in zip(STATES, rates, strict=True)}

    found = figures(side(80, 76, 80), side(60, 30, 0), "a $peer$", "soft GPU")
    measured = Run(began="", seconds=1, machine="", command="", figures=found)
    folder.save(Record(part="h", title="Host", plot="host-gpu", outcome="passed", run=measured))
    run(folder, part("a", plot="versus"), part("b", needs=[lack], plot="gpu"))

    def drawn():
        assert "![versus](versus.svg)" in report(folder)
        return {path.name: path.read_bytes() for path in folder.path.glob("*.svg")}

    plots = drawn()
    assert plots == drawn()
    texts = {name: "".join(ElementTree.fromstring(svg).itertext()) for name, svg in plots.items()}
    assert texts.keys() == {"versus.svg", "host-gpu.svg"}
    assert "3.00×" in texts["versus.svg"]
    for words in ("76.0 (95%)", "0.0 (0%)", "a $peer$", "(soft GPU)"):
        assert words in texts["host-gpu.svg"]


def test_a_damaged_result_is_named_before_any_part_runs(folder):
    (folder.path / "results/old.json").write_text("{")
    with pytest.raises(HostlessError, match=r"old\.json is not a part's result"):
        run(folder, part("a"))
    assert not list(folder.path.glob("logs/*"))


def test_every_benchmark_is_a_part():
    root = Path(importlib.util.find_spec("hostless.bench").origin).parent
    benchmarks = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__main__")
        for path in root.rglob("*.py")
        if "    run_benchmark(" in path.read_text()
    }
    modules = {each.words[0].removeprefix("hostless.bench.") for each in catalogue(Setup())}
    assert modules == benchmarks | {"hostless.cli"}


def test_a_part_gets_the_peers_file_for_its_model_and_format(tmp_path):
    for name in ("llama-server", "360m-q8_0.gguf"):
        os.close(os.open(tmp_path / name, os.O_CREAT, 0o755))
    parts = select(catalogue(Setup(llama_cpp=tmp_path, gguf=tmp_path)), ["versus"])
    plans = {each.name: runner.plan_for(each) for each in parts}
    assert plans.pop("versus/360m-int8").arguments[-1] == str(tmp_path / "360m-q8_0.gguf")
    assert [plan.skipped.startswith("--gguf has no ") for plan in plans.values()] == [True] * 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--only", "host,versus/1"], "'versus/1' names no part"),
        (["--peer", "a=localhost:1", "--peer", "a=localhost:2"], "Two peers are named a"),
        (["--peer", "a=ftp://localhost"], "is not a server's URL"),
        (["--redraw"], "has no saved results"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(flags, words, tmp_path):
    args = parse(["bench", "suite", "--output", str(tmp_path), *flags])
    with pytest.raises(HostlessError, match=words):
        args.run(args)
    assert not list(tmp_path.iterdir())
