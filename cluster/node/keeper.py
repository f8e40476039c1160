"""One launch's roles on one machine, from their start to their stop."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from ...errors import HostlessError
from ...gpu_runtime.machine import usable_cores
from . import errand
from .folder import Folder, checked_name
from .logs import Log
from .messages import (
    NOT_RUNNING,
    Assignment,
    Check,
    Confirm,
    Drain,
    Phase,
    Probe,
    Reply,
    Report,
    Request,
    Start,
    State,
    Stop,
    Stopped,
)
from .pairing import Pairing, pair
from .recipes import EXIT_SECONDS, STOP_ORDER, machine_env, recipe
from .role import Role
from .survey import survey
from .topology import Topology

log = logging.getLogger(__name__)

START_SECONDS = 1800.0  # that it waits for a launcher


class Keeper:
    def __init__(self, folder: Folder) -> None:
        self.phase = Phase.WAITING
        self.abandoned = False
        self._folder = folder
        self._assignment = Assignment("", ())
        self._key = ""
        self._roles: list[Role] = []
        self._changed = asyncio.Event()  # replaced at each change
        self._stopped: asyncio.Future[Stopped] = asyncio.Future()
        self._give_up_in(START_SECONDS, "No launcher has come")

    async def run(self) -> None:
        """Until it has stopped."""
        while self.phase is not Phase.STOPPING:
            self._start_what_can()
            await self._changed.wait()
        killed = []
        for kind in STOP_ORDER:
            roles = [role for role in self._roles if role.duty.kind == kind]
            in_time = await asyncio.gather(*(role.stop() for role in roles))
            killed += [role.duty.name for role, ok in zip(roles, in_time, strict=True) if not ok]
        self._folder.clear()
        log.info("Stopped")
        self._stopped.set_result(Stopped(was_up=bool(self._roles), killed=tuple(killed)))

    def stop(self, why: str, *, abandoned: bool = False) -> None:
        if self.phase is not Phase.STOPPING:
            log.info("%s, so all roles stop", why)
            self.phase, self.abandoned = Phase.STOPPING, abandoned
            for role in self._roles:  # Slurm signals them all at once, whatever our order
                role.restart_no_more()
            self._on_change()

    def report(self) -> Report:
        roles = tuple(role.report() for role in self._roles)
        launch_id = self._assignment.launch_id
        return Report(self.phase, roles, launch_id, os.getpid(), str(self._folder.logs))

    async def answer(self, request: Request) -> AsyncGenerator[Reply, None]:
        match request:
            case Check() | Start() if self.phase is not Phase.WAITING:
                raise HostlessError(
                    f"The cluster {self._folder.cluster} is {self.phase} here already; stop it "
                    "with `hostless down`, or give this one another `name`."
                )
            case Check():
                replies = errand.send(request, request.assignment)
            case Start():
                replies = self._start(request)
            case Probe():
                replies = errand.send(request, self._assignment, self._key)
            case Drain():
                replies = self._drain(request)
            case _:
                yield await self._answer_once(request)
                return
        async with aclosing(replies):
            async for reply in replies:
                yield reply

    async def _answer_once(self, request: Request) -> Reply:
        ours = self._assignment.launch_id
        match request:
            case Stop(launch_id) if launch_id is None or ours in (launch_id, ""):
                self.stop("A launcher has asked for it")
                return await asyncio.shield(self._stopped)
            case Stop():
                return Stopped(was_up=False)
            case Confirm(launch_id):
                if launch_id != ours or self.phase not in (Phase.STARTING, Phase.UP):
                    raise HostlessError(NOT_RUNNING)
                self._timer.cancel()
                self.phase = Phase.UP
                log.info("The launch is confirmed")
        return self.report()

    async def _start(self, request: Start) -> AsyncGenerator[Reply, None]:
        self.phase, self._assignment, self._key = Phase.STARTING, request.assignment, request.key
        self._timer.cancel()
        self._give_up_in(request.confirm_seconds, "The launch was not confirmed")
        report = self.report()
        try:
            await self._take_on(request.assignment)
            while not (report.ready or report.failed):
                changed, report = self._changed, self.report()
                if self.phase is Phase.STOPPING or any(
                    role.state in (State.DRAINED, State.STOPPED) for role in report.roles
                ):
                    raise HostlessError(NOT_RUNNING)
                yield report
                if not (report.ready or report.failed):
                    await changed.wait()
        finally:
            if not (report.ready or report.failed):
                self.stop("The launch was broken off", abandoned=True)

    async def _drain(self, request: Drain) -> AsyncGenerator[Reply, None]:
        engines = {role.duty.name: role for role in self._roles if role.duty.kind == "engine"}
        if not (engine := engines.get(request.role)) or engine.state is not State.READY:
            state = engine.state if engine else "no engine of this machine"
            raise HostlessError(f"{request.role} is {state}; `hostless status` shows what runs.")
        async with aclosing(errand.send(request, self._assignment, self._key)) as replies:
            async for reply in replies:
                yield reply
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                while engine.state is State.READY:
                    await self._changed.wait()

    async def _take_on(self, assignment: Assignment) -> None:
        duties = assignment.duties
        if not duties:
            raise HostlessError("There is no role to start; give this machine one.")
        found = await asyncio.to_thread(survey, duties, machine_env(assignment))
        pairings = pair(duties, found, Topology(), os.sched_getaffinity(0), usable_cores())
        if self.phase is Phase.STOPPING:
            return
        for duty in duties:
            pairing = pairings.get(duty.name, Pairing())
            how = recipe(duty, assignment, self._key, pairing, self._folder.etcd_data)
            own_log = Log(self._folder.logs, checked_name(duty.name))
            self._roles.append(Role(duty, how, own_log, self._on_change))
        with suppress(OSError):  # the earlier one will do
            self._folder.leave_trace(self.report())
        self._on_change()

    def _start_what_can(self) -> None:
        """etcd goes first. The others wait for each other by themselves."""
        etcds = [role for role in self._roles if role.duty.kind == "etcd"]
        has_etcd = all(role.state is State.READY for role in etcds)
        for role in self._roles if has_etcd else etcds:
            if role.state is State.PENDING:
                role.start()

    def _give_up_in(self, seconds: float, why: str) -> None:
        self._timer = asyncio.get_running_loop().call_later(
            seconds, lambda: self.stop(f"{why} in {seconds:g} s", abandoned=True)
        )

    def _on_change(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
