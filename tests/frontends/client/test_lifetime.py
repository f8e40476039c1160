"""An `LLM`'s engine starts, fails and ends with it, and nothing is left behind."""

import argparse
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass
from pathlib import Path

import psutil
import pytest

from hostless import frontends
from hostless.cli.engine_flags import add_engine_flags
from hostless.frontends import LLM, HostlessError
from hostless.frontends.client.fields import CHAT_KEYWORDS, GENERATE_KEYWORDS
from hostless.frontends.client.options import EngineKeywords
from support.processes import PATIENCE, gone, wait_until

pytestmark = pytest.mark.slow

OPTIONS = {"device": "cpu", "threads": 1, "max_model_len": 1024}
ENDLESS = {"max_tokens": 1000, "ignore_eos": True}
SCRIPT = f"""
import os, sys
from hostless.frontends import LLM
llm = LLM(sys.argv[1], **{OPTIONS})
if not os.fork():
    try:
        llm.generate("a")
    except Exception as error:
        print(error, flush=True)
    if sys.argv[2] == "lingers":
        os.read(0, 1)
    sys.exit()
if sys.argv[2] == "exits":
    os.wait()
print(len(llm.generate(["a", "b"])), {{"aiohttp", "torch"}} & set(sys.modules), flush=True)
os.read(0, 1)
"""


@pytest.fixture
def started():
    """The processes and threads that have appeared since the test began."""

    def everything():
        threads = [thread for thread in threading.enumerate() if "hostless" in thread.name]
        return [*psutil.Process().children(recursive=True), *threads]

    before = everything()
    return lambda: [thing for thing in everything() if thing not in before]


def test_the_keywords_are_the_engines_flags():
    add_engine_flags(parser := argparse.ArgumentParser())
    assert set(vars(parser.parse_args(["m"]))) == {"model", *EngineKeywords.__annotations__}


def test_the_import_is_cheap():
    code = (
        "import sys, hostless.frontends as f; print([m for m in sys.modules if 'frontends.' in m]);"
        "[getattr(f, name) for name in f.__all__];"
        "print({'aiohttp', 'numpy', 'tokenizers', 'torch', 'zmq'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code]) == b"[]\nset()\n"


def test_importing_sampling_params_says_what_to_type():
    with pytest.raises(ImportError, match="temperature="):
        from hostless.frontends import SamplingParams  # noqa: F401


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_model_length": 8}, "did you mean `max_model_len`"),
        ({"tensor_parallel_size": 2}, "one device, so leave it out"),
        ({"enable_prefix_caching": "no"}, "True or False"),
        ({"device_timeout": 0}, "`device_timeout` must be"),
        ({"chat_template": "{% if %}"}, "template"),
        ({"threads": 0}, "^`threads`: '0' is no whole number"),
        ({"device": "cpu"}, "config.json"),
    ],
)
def test_a_failed_start_says_why_and_leaves_nothing(tmp_path, started, capfd, options, message):
    with pytest.raises(HostlessError, match=message):
        LLM(tmp_path, **options)
    assert not started()
    assert capfd.readouterr() == ("", "")


def test_it_outlives_the_thread_that_made_it_and_ends_with_its_last_reference(tiny_model, started):
    with ThreadPoolExecutor(1) as pool:
        llm = pool.submit(LLM, tiny_model, chat_template="{{ 'xyz' }}", **OPTIONS).result()
    (result,) = llm.chat([{"role": "user", "content": "Hi"}], max_tokens=1)
    assert (
        result.prompt_token_ids == llm.generate("xyz", add_special_tokens=False)[0].prompt_token_ids
    )
    assert started()
    del llm
    assert not started()


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda llm, started: llm.close(), "closed"),
        (lambda llm, started: started()[0].kill(), "killed.*make a new one"),
        (lambda llm, started: started()[1].kill(), "device.*make a new one"),
    ],
    ids=["close", "host", "device"],
)
def test_an_end_fails_the_running_call_and_later_ones(tiny_model, started, runs, end, message):
    with LLM(tiny_model, **OPTIONS) as llm, ThreadPoolExecutor(1) as pool:
        batch = pool.submit(llm.generate, ["Hello"] * 600, **ENDLESS)
        wait_until(lambda: runs)
        end(llm, started)
        with pytest.raises(HostlessError, match=message):
            batch.result(PATIENCE)
        with pytest.raises(HostlessError, match=message):
            llm.generate("Hello")
    assert not started()


@pytest.mark.parametrize("fork", ["exits", "lingers"])
def test_a_scripts_engine_ends_with_it_and_not_with_its_fork(tiny_model, tmp_path, fork):
    """It has no `__main__` guard and no `close()`. If its fork lingers, it is killed."""
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-W", "error::ResourceWarning", script, tiny_model, fork]
    with subprocess.Popen(command, text=True, **pipes) as process:
        lines = sorted(process.stdout.readline() for _ in range(2))
        children = psutil.Process(process.pid).children(recursive=True)
        engine = [child for child in children if str(script) not in child.cmdline()]
        assert lines[0] == "2 set()\n"
        assert "belongs to the process that made it" in lines[1]
        assert len(engine) == 2
        if fork == "lingers":
            process.kill()
            wait_until(lambda: all(map(gone, engine)), "the engine to end")
        rest, log = process.communicate(timeout=PATIENCE)
        assert (rest, [line for line in log.splitlines() if " INFO " not in line]) == ("", [])
        assert process.returncode == (-9 if fork == "lingers" else 0)
        assert all(map(gone, engine))


def test_the_docs_list_every_public_name():
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    types = [getattr(frontends, name) for name in frontends.__all__]
    names = {f.name for type in types if is_dataclass(type) for f in fields(type)}
    names |= {
        *frontends.__all__,
        *EngineKeywords.__annotations__,
        *GENERATE_KEYWORDS,
        *CHAT_KEYWORDS,
    }
    assert names - set(re.findall(r"(\w+)`", page)) == set()
