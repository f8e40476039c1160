"""`--workers`: several frontend processes behave as one server."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from hostless.cli.parser import parse
from hostless.frontends import local_engine
from hostless.gpu_runtime.options import DEFAULT_FRONTENDS
from support.clients import Stream, complete, health, text_of
from support.processes import Engine, Frontend, Serve, frozen, run_hostless, wait_until

pytestmark = pytest.mark.slow

SEATS = 6
LONG_ENOUGH = 5000  # tokens that outlast the moment which a test needs to freeze the device
LARGER_THAN_ONE_WRITE = "{# " + "." * 900_000 + " #}{{ messages[0].content }}"


def workers_of(server):
    """In the order of their numbers. They join the tree, which must end with the server."""
    children = server.tree[0].children()
    server.tree += [child for child in children if child not in server.tree]
    workers = [child for child in children if "hostless.cli.worker" in child.cmdline()]
    return sorted(workers, key=lambda worker: int(worker.cmdline()[4]))


def held_by(worker, streams):
    ports = {each.raddr.port for each in worker.net_connections("tcp") if each.raddr}
    return [stream for stream in streams if stream.port in ports]


def metric(server, name):
    with urlopen(f"{server.url}/metrics") as response:
        values = re.findall(rf"^hostless:{name}\S* (\S+)$", response.read().decode(), re.MULTILINE)
    return sum(map(float, values))


@pytest.fixture(scope="module")
def engine(long_model):
    flags = ["--threads", 1, "--max-frontends", 3, "--max-num-seqs", SEATS]
    with Engine(long_model, *flags) as engine:
        yield engine


@pytest.fixture(scope="class")
def server(engine, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "template"
    template.write_text(LARGER_THAN_ONE_WRITE)
    flags = ["--workers", 3, "--max-queued-requests", 2, "--chat-template", template]
    with Frontend(engine, *flags) as server:
        yield server


class TestOneServer:
    """They share it, and the last stops it, which frees the engine's slots."""

    def test_it_says_once_that_it_is_ready_and_then_burns_no_core(self, server):
        assert server.output().count("Serving at") == server.output().count("Connected to") == 1
        before = sum(sum(process.cpu_times()[:2]) for process in server.tree)
        time.sleep(1)
        assert sum(sum(process.cpu_times()[:2]) for process in server.tree) - before < 0.3

    def test_a_second_server_cannot_share_its_port(self, server, engine):
        port = urlsplit(server.url).port
        result = run_hostless("frontend", "--engine", engine.address, "--port", port, "--workers=2")
        assert "is in use" in result.stderr

    def test_streams_are_spread_evenly_and_the_queues_bound_is_on_all(self, server):
        with ExitStack() as stack:
            streams = [stack.enter_context(Stream(server)) for _ in range(SEATS)]
            assert [len(held_by(worker, streams)) for worker in workers_of(server)] == [2, 2, 2]
            for _ in range(2):
                stack.callback(Stream(server).close)
            wait_until(lambda: metric(server, "num_requests_waiting") == 2, "the queue to fill")
            assert [complete(server)[0] for _ in range(3)] == [429] * 3
        wait_until(lambda: complete(server, n=2)[0] == 200, "the queue to empty")

    def test_a_killed_worker_is_replaced_in_its_slot_while_the_others_go_on(self, server, engine):
        expected, tokens = text_of(server), metric(server, "generation_tokens_total")
        with ExitStack() as stack:
            streams = [stack.enter_context(Stream(server, LONG_ENOUGH)) for _ in range(3)]
            with frozen(engine.device):
                victim = workers_of(server)[1]
                streams.remove(*held_by(victim, streams))
                victim.kill()
                wait_until(lambda: "Worker 1 was killed" in server.output())
            assert [text_of(server) for _ in range(3)] == [expected] * 3
            assert [stream.ending() for stream in streams] == ["length"] * 2
        wait_until(lambda: "Worker 1 is back" in server.output())
        with frozen(workers_of(server)[1]), ThreadPoolExecutor() as pool:
            # One of these is in its inbox when it dies.
            answers = [pool.submit(text_of, server) for _ in range(3)]
            wait_until(lambda: sum(answer.done() for answer in answers) == 2)
            workers_of(server)[1].kill()
        assert [answer.result() for answer in answers] == [expected] * 3
        wait_until(lambda: server.output().count("Worker 1 is back") == 2)
        assert [text_of(server) for _ in range(3)] == [expected] * 3
        assert metric(server, "generation_tokens_total") >= tokens + 2 * LONG_ENOUGH + 9 * 8

    def test_a_signal_to_all_lets_a_request_finish_and_every_worker_refuses_new_ones(
        self, server, engine
    ):
        workers_of(server)
        with Stream(server, LONG_ENOUGH) as stream:
            with frozen(engine.device):
                os.killpg(server.process.pid, signal.SIGINT)
                wait_until(lambda: [health(server) for _ in range(3)] == [503] * 3)
                assert [complete(server)[0] for _ in range(3)] == [503] * 3
            assert stream.ending() == "length"
        assert server.finish() == 0
        assert server.output().count("Stopping") == 1


@pytest.mark.parametrize("cut_by", ["the time limit", "a second signal"])
def test_endless_requests_are_cut_off_with_an_error_event(engine, cut_by):
    limit = 0.1 if cut_by == "the time limit" else 1000
    with (
        Frontend(engine, "--workers", 2, "--shutdown-timeout", limit) as server,
        Stream(server) as first,
        Stream(server) as second,
    ):
        server.process.terminate()
        if cut_by == "a second signal":
            wait_until(lambda: "Stopping" in server.output())
            time.sleep(0.2)
            server.process.terminate()
        assert "shutting down" in first.ending()
        assert "shutting down" in second.ending()
        assert server.finish() == 0


def test_more_workers_than_slots_is_one_error_with_the_remedy(long_model):
    with Engine(long_model, "--threads", 1, "--max-frontends", 1) as engine:
        result = run_hostless("frontend", "--engine", engine.address, "--port=0", "--workers=2")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("hostless: ") == 1
    assert "--max-frontends" in result.stderr.splitlines()[-1]


def test_a_replacement_that_finds_another_model_is_tried_again_until_ours_is_back(
    long_model, tiny_model
):
    with Engine(long_model, "--threads", 1) as first, Frontend(first, "--workers", 2) as server:
        expected, again = text_of(server), ["--threads", 1, "--listen", first.address]
        first.host.kill()
        first.finish()
        with Engine(tiny_model, *again):
            workers_of(server)[0].kill()
            wait_until(lambda: "Worker 0 is not back yet" in server.output())
            assert "models that differ in longest context" in server.output()
            assert [health(server) for _ in range(2)] == [503] * 2
        with Engine(long_model, *again):
            wait_until(lambda: "Worker 0 is back" in server.output())
            wait_until(lambda: health(server) == health(server) == 200)
            assert [text_of(server) for _ in range(2)] == [expected] * 2


def test_serve_gives_its_engine_a_slot_for_each_worker(monkeypatch):
    def report(arguments):
        raise SystemExit(parse(["engine", "--listen=1", *arguments]).max_frontends)

    monkeypatch.setattr(local_engine, "LocalEngine", report)
    for workers, slots in [(1, DEFAULT_FRONTENDS), (40, 40)]:
        args = parse(["serve", "m", "--port=0", f"--workers={workers}"])
        with pytest.raises(SystemExit, match=f"^{slots}$"):
            args.run(args)


def test_a_tiny_pool_finishes_long_outputs_and_kill_9_then_leaves_nothing(long_model, tmp_path):
    flags = ["--threads", 1, "--workers", 2, "--kv-cache-tokens", 256]
    with Serve(long_model, *flags, env={"TMPDIR": tmp_path}) as server:
        alone = text_of(server, 240)
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(lambda _: text_of(server, 240), range(8))) == {alone}
        workers_of(server)[0].suspend()
        server.process.kill()
        assert server.finish() == -signal.SIGKILL
    assert os.listdir(tmp_path) == []
