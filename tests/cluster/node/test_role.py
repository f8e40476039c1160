"""Restarts and stops, with shell scripts as roles."""

import asyncio
import os
import re
from contextlib import asynccontextmanager

import psutil
import pytest

from hostless.cluster.node import role as role_module
from hostless.cluster.node.logs import Log
from hostless.cluster.node.messages import Duty, State
from hostless.cluster.node.pairing import Pairing
from hostless.cluster.node.recipes import Recipe
from hostless.cluster.node.role import Role
from hostless.nic.back_off import BackOff
from support.links import until
from support.processes import gone


@asynccontextmanager
async def running(folder, script, *, kind="engine", stop_seconds=60, pairing=None, env=None):
    recipe = Recipe(
        command=("sh", "-c", script),
        env=os.environ | (env or {}),
        folder=str(folder),
        pairing=pairing or Pairing(),
        stop_seconds=stop_seconds,
        ready_line=re.compile(rb"I am ready"),
    )
    role = Role(Duty("role-0", kind, ()), recipe, Log(folder, "role-0"), lambda: None)
    role.start()
    try:
        yield role
    finally:
        await role.stop()


def report_in(state, folder, script, **settings):
    async def run():
        async with running(folder, script, **settings) as role:
            await until(lambda: role.state is state)
            return role.report()

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("script", "healthy_seconds", "pauses"),
    [
        ("echo I am ready; exit 3", 600, [0.5, 1, 2, 4, 8, 16, 30, 30]),
        ("echo I am ready; exit 3", 0, [0.5] * 8),
        ("[ -e ran ] || echo I am ready; touch ran; exit 3", 0, [0.5, 1, 2, 4, 8, 16, 30, 30]),
    ],
)
def test_pauses_grow_until_a_healthy_spell(tmp_path, monkeypatch, script, healthy_seconds, pauses):
    taken = []

    class Hurried(BackOff):
        async def pause(self):
            taken.append(self._next)
            with monkeypatch.context() as patch:
                patch.setattr("random.uniform", lambda *_: 0)
                await super().pause()

    monkeypatch.setattr(role_module, "BackOff", Hurried)
    monkeypatch.setattr(role_module, "HEALTHY_SECONDS", healthy_seconds)

    async def run():
        async with running(tmp_path, script) as role:
            await until(lambda: role.report().restarts >= len(pauses))

    asyncio.run(run())
    assert taken[: len(pauses)] == pauses


@pytest.mark.parametrize(("kind", "state"), [("engine", State.DRAINED), ("pool", State.STOPPED)])
def test_a_clean_exit_is_final(tmp_path, kind, state):
    assert report_in(state, tmp_path, "echo I am ready", kind=kind).restarts == 0


def test_even_a_clean_exit_is_a_failure_before_the_ready_line(tmp_path):
    script = 'printf "last words: $SOME_TOKEN" >&2'
    report = report_in(State.FAILED, tmp_path, script, env={"SOME_TOKEN": "hush hush"})
    assert report.log_tail[-2] == "last words: [secret]"


def test_what_a_role_started_goes_with_it(tmp_path):
    report_in(State.FAILED, tmp_path, "sleep 600 & echo $! > pid; kill -9 $$")
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or gone(psutil.Process(pid))


@pytest.mark.parametrize(
    ("trap", "seconds", "in_time"), [("true", 60, True), ("trap '' TERM", 0.1, False)]
)
def test_a_stop_wakes_a_frozen_role_and_kills_a_deaf_one(tmp_path, trap, seconds, in_time):
    async def run():
        script = f"{trap}; echo I am ready; exec sleep 600"
        async with running(tmp_path, script, stop_seconds=seconds) as role:
            await until(lambda: role.state is State.READY)
            (process := psutil.Process(role.report().pid)).suspend()
            await until(lambda: process.status() == psutil.STATUS_STOPPED)
            assert await role.stop() is in_time
            assert gone(process)

    asyncio.run(run())


def test_a_role_runs_on_its_cpus_and_prefers_its_nodes_memory(tmp_path):
    before = os.sched_getaffinity(0)
    pairing = Pairing(numa_node=0, cpus=frozenset({max(before)}))
    script = "grep Cpus_allowed_list /proc/self/status; head -1 /proc/self/numa_maps"
    *_, cpus, memory, _ = report_in(State.FAILED, tmp_path, script, pairing=pairing).log_tail
    assert cpus.split()[-1] == str(max(before))
    assert os.sched_getaffinity(0) == before
    if " prefer:0 " not in memory and not _may_set_a_memory_policy():
        pytest.skip("This kernel or container allows no memory policy.")
    assert " prefer:0 " in memory


def _may_set_a_memory_policy():
    with open("/proc/self/status") as status:
        return os.path.exists("/proc/self/numa_maps") and "Seccomp:\t0" in status.read()
