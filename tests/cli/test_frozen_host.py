"""The host is out of the token path."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.clients import Stream, health, text_of
from support.processes import frozen

LAYOUTS = ["serve", pytest.param("halves", marks=pytest.mark.slow)]


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_requests_are_admitted_batched_answered_and_cancelled_under_sigstop(start, layout):
    running = start(layout, engine=["--max-num-seqs", 2])
    server = running.frontend
    expected = text_of(server, prompt="The world")
    with frozen(running.engine.host), Stream(server), ThreadPoolExecutor() as pool:
        # The stream never ends, so this one shares its steps.
        assert text_of(server, prompt="The world") == expected
        with Stream(server):
            seatless = pool.submit(text_of, server, prompt="The world")
            time.sleep(0.2)
            assert not seatless.done()
            assert health(server) == 200
        # Only the second stream's cancel can have freed a seat.
        assert seatless.result() == expected


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_health_stays_200_however_long_the_host_is_stopped(start, layout):
    running = start(layout, engine=["--frontend-timeout", 2], frontend=["--device-timeout", 2])
    with frozen(running.engine.host):
        for _ in range(30):
            assert health(running.frontend) == 200
            time.sleep(0.1)
        assert text_of(running.frontend)


@pytest.mark.slow
def test_the_host_sleeps_while_requests_run_and_an_idle_server_burns_no_core(start):
    server = start("serve", engine=["--threads", 2]).frontend
    text_of(server)
    host_before, wakes_before = cpu_seconds(server.host), server.host.num_ctx_switches()
    for number in range(100):
        text_of(server, 20, prompt=str(number))
    assert server.host.num_ctx_switches() == wakes_before
    assert cpu_seconds(server.host) - host_before < 0.025

    before = sum(map(cpu_seconds, server.tree))
    time.sleep(3)
    assert sum(map(cpu_seconds, server.tree)) - before < 0.3
