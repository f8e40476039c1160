"""How a keeper ends, and what is left then."""

import asyncio
import os
import signal
import socket
import subprocess
from contextlib import aclosing, closing

import psutil
import pytest

from hostless.cluster.node import relay, requests
from hostless.cluster.node.caller import NodeError, keeper_words
from hostless.cluster.node.folder import Folder
from hostless.cluster.node.keeper import Keeper
from hostless.cluster.node.messages import (
    Assignment,
    Check,
    Confirm,
    Logs,
    Phase,
    Report,
    Start,
    State,
    Status,
    Stop,
    Stopped,
)
from hostless.errors import HostlessError
from support.keepers import SECRET, Machine, frontend, listener, local_address, pool, stand_in_etcd
from support.processes import HOSTLESS, PATIENCE, gone, run_hostless, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "state") as machine:
        yield machine


@pytest.fixture
def folder(machine, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(machine.home))
    return Folder("trial", "n1")


def start_quickly(machine, tmp_path, script="", **settings):
    duty, env = stand_in_etcd(tmp_path, script)
    return machine.start(duty, env=env, **settings)


def test_a_machine_that_never_ran_anything_is_down_and_stays_untouched(machine):
    assert machine.ask(Status()).phase is Phase.DOWN
    assert machine.ask(Stop()) == Stopped(was_up=False)
    assert machine.log() == []
    assert not machine.home.exists()


def test_a_killed_keeper_leaves_no_orphan_and_the_next_one_takes_over(machine, tmp_path):
    report = machine.start(pool())
    psutil.Process(report.roles[0].pid).suspend()
    os.kill(report.pid, signal.SIGKILL)
    machine.await_no_process()
    lost = machine.ask(Status())
    assert (lost.phase, lost.launch_id, lost.roles[0].pid) == (Phase.LOST, "first", None)
    assert any("Pool ready" in line for line in machine.log("pool"))

    (machine.folder / "etcd").mkdir()
    report = start_quickly(machine, tmp_path, launch_id="second")
    assert report.ready
    assert machine.remains() == {"keeper.json", "keeper.socket"}
    assert (machine.folder / "logs.previous/pool-0.log").exists()
    os.kill(report.pid, signal.SIGKILL)
    assert machine.ask(Stop()) == Stopped(was_up=False)
    assert not machine.remains()


def test_a_role_that_cannot_start_is_reported_with_the_end_of_its_log(machine, tmp_path):
    report = machine.start(listener("engine-0", "--device=cpu", "--", tmp_path / "no model"))
    (failed,) = report.failed
    assert failed.detail == "Exited with status 1 before it was ready"
    assert any(line.startswith("hostless: ") and "no model" in line for line in failed.log_tail)
    assert machine.role("engine-0").restarts == 0


def test_nothing_else_starts_without_etcd(machine, tmp_path):
    duty, env = stand_in_etcd(tmp_path, "")
    (tmp_path / "etcd").unlink()
    report = machine.start(duty, pool(), env=env)
    assert [role.state for role in report.roles] == [State.FAILED, State.PENDING]
    assert "Could not be run" in report.roles[0].detail


def test_a_launch_that_is_never_confirmed_is_undone(machine):
    with pytest.raises(NodeError, match="not running"):
        machine.start(frontend(f"--engine={local_address()}"), confirm_seconds=0.2)
    machine.await_no_process()
    assert not machine.remains()
    assert any("not confirmed in 0.2 s" in line for line in machine.log("keeper"))


def test_a_confirmed_launch_outlasts_that_limit(folder, tmp_path):
    async def live():
        folder.create()
        keeper = Keeper(folder)
        running = asyncio.create_task(keeper.run())
        duty, env = stand_in_etcd(tmp_path, "")
        start = Start(Assignment("first", (duty,), env), SECRET, 1.0)
        async with aclosing(keeper.answer(start)) as reports:
            await anext(reports)
            await anext(keeper.answer(Confirm("first")))
            assert [report async for report in reports][-1].ready
        assert not (await asyncio.wait([running], timeout=1.2))[0]
        keeper.stop("The test is over")
        await running

    asyncio.run(live())


def test_a_launcher_that_hangs_up_has_its_start_undone(machine, tmp_path):
    duty, env = stand_in_etcd(tmp_path, "signal.pause()")

    async def hang_up():
        start = Start(Assignment("first", (duty,), env), SECRET, 600)
        async with aclosing(machine.node.ask(start, PATIENCE)) as reports:
            await anext(reports)

    asyncio.run(hang_up())
    machine.await_no_process()
    assert not machine.remains()


def test_a_detached_keeper_that_is_never_started_leaves(machine, folder):
    with relay.detach_keeper(folder) as keeper:
        relay.await_keeper(folder, keeper).close()
    assert keeper.returncode == 1
    assert not machine.remains()


def test_a_jobs_keeper_waits_checks_in_its_own_environment_and_stops_on_sigterm(machine, tmp_path):
    duty, env = stand_in_etcd(tmp_path, "")
    env = machine.env | env | {"SLURMD_NODENAME": "n1"}
    with subprocess.Popen([*HOSTLESS, *keeper_words("trial")], env=env) as keeper:
        try:
            (finding,) = machine.ask(Check(Assignment("first", (duty,), in_job=True))).findings
            assert finding.detail == str(tmp_path / "etcd")
            assert machine.ask(Status()).phase is Phase.WAITING
            report = machine.start(duty, in_job=True)
            assert (report.ready, report.pid) == (True, keeper.pid)
        finally:
            keeper.terminate()
    assert keeper.returncode == 0
    assert not machine.processes()
    assert not machine.remains()


def test_a_role_that_dies_during_a_stop_is_not_restarted(machine, tmp_path):
    duty, env = stand_in_etcd(tmp_path, "")
    report = machine.start(duty, pool(), env=env)
    etcd, slow_pool = (psutil.Process(role.pid) for role in report.roles)
    with open(f"/proc/{slow_pool.pid}/fd/1", "w"):  # the keeper waits for the end of this output
        os.kill(report.pid, signal.SIGTERM)
        wait_until(lambda: gone(slow_pool))
        etcd.terminate()
        wait_until(lambda: not etcd.is_running())
        machine.ask(Status())  # so that it has noticed
    machine.await_no_process()
    assert not any("restarting" in line for line in machine.log("keeper"))


def test_a_stuck_keeper_is_named_and_then_killed(machine, folder, tmp_path, monkeypatch):
    report = start_quickly(machine, tmp_path)
    keeper, role = psutil.Process(report.pid), psutil.Process(report.roles[0].pid)
    keeper.suspend()
    wait_until(lambda: keeper.status() == psutil.STATUS_STOPPED)
    monkeypatch.setattr(relay, "HELLO_SECONDS", 0.05)
    with pytest.raises(HostlessError, match=f"process {keeper.pid}, has not answered"):
        list(requests.answer(Status(), folder))
    assert list(requests.answer(Stop("another"), folder)) == [Stopped(was_up=False)]
    assert list(requests.answer(Stop(), folder)) == [Stopped(True, ("keeper", "etcd"))]
    wait_until(lambda: gone(role))
    assert not machine.remains()


def test_a_folder_that_another_machine_holds_is_left_alone(folder, monkeypatch):
    folder.create()
    folder.leave_trace(Report(Phase.UP))
    monkeypatch.setattr(requests, "LOCK_SECONDS", 0)
    with open(folder.lock()), pytest.raises(HostlessError, match=f"on {socket.gethostname()} "):
        list(requests.answer(Stop(), folder))
    assert folder.trace()


def test_a_followed_log_ends_with_its_caller(machine):
    (logs := machine.folder / "logs").mkdir(parents=True)
    (logs / "pool-0.log").write_text("one\n")

    async def follow():
        async with aclosing(machine.node.ask(Logs(follow=True), PATIENCE)) as chunks:
            assert (await anext(chunks)).lines == ("one",)
            with closing((logs / "pool-0.log").open("a")) as log:
                log.write("two\n")
            assert (await anext(chunks)).lines == ("two",)

    asyncio.run(follow())
    assert not machine.processes()


def test_a_state_folder_that_cannot_be_made_is_named(machine):
    machine.home.write_text("a file")
    with pytest.raises(NodeError, match=r"n1: Cannot keep state in .*set XDG_STATE_HOME"):
        machine.start(pool())


@pytest.mark.parametrize("name", ["", "..", "a/b", "-a", "x" * 300])
def test_a_name_cannot_leave_the_state_folder(name):
    with pytest.raises(HostlessError, match="cannot name a folder"):
        Folder("trial", name)


def test_the_command_is_not_listed_and_refuses_what_is_no_request(machine):
    assert "\n    node " not in run_hostless("--help").stdout
    done = run_hostless("node", "trial", "n1", input="status\n", env=machine.env)
    assert (done.returncode, done.stderr) == (1, "")
    assert "cannot read the request" in done.stdout
