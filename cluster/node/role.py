"""Keeps one role running."""

import asyncio
import logging
import shlex
import signal
import time
from collections.abc import Callable

from ...nic.address import Address
from ...nic.back_off import BackOff
from . import health
from .logs import Log, tail
from .messages import Duty, RoleReport, State
from .process import Process
from .recipes import Recipe

log = logging.getLogger(__name__)

FIRST_BACK_OFF_SECONDS = 0.5
LONGEST_BACK_OFF_SECONDS = 30.0
HEALTHY_SECONDS = 60.0  # of being ready, after which the back-off starts afresh
POLL_SECONDS = 0.1
TAIL_LINES = 20
TAIL_WIDTH = 500


class Role:
    def __init__(self, duty: Duty, recipe: Recipe, own_log: Log, on_change: Callable[[], None]):
        self.duty = duty
        self.state = State.PENDING
        self._recipe, self._log, self._on_change = recipe, own_log, on_change
        self._log.hide(recipe.secrets)
        self._since = time.monotonic()
        self._detail = ""
        self._restarts = 0
        self._process: Process | None = None
        self._keeping: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._enter(State.STARTING)
        self._keeping = asyncio.create_task(self._keep())

    def restart_no_more(self) -> None:
        if self._keeping:
            self._keeping.cancel()
        self._keeping = None

    async def stop(self) -> bool:
        """Whether it went without being killed."""
        self.restart_no_more()
        in_time = True
        if self._process:
            in_time = await self._process.stop(self._recipe.stop_seconds)
            late = f"Killed, since it had not exited in {self._recipe.stop_seconds:g} s"
            self._process = None
            self._enter(State.STOPPED, "" if in_time else late)
        elif self.state in (State.PENDING, State.STARTING, State.RESTARTING):
            self._enter(State.STOPPED)
        self._log.close()
        return in_time

    def report(self) -> RoleReport:
        last = tail(self._log.path, TAIL_LINES) if self.state is State.FAILED else []
        return RoleReport(
            name=self.duty.name,
            kind=self.duty.kind,
            state=self.state,
            address=self.duty.address,
            model=self.duty.model,
            pid=self._process.pid if self._process else None,
            seconds=time.monotonic() - self._since,
            restarts=self._restarts,
            pairing=str(self._recipe.pairing),
            detail=self._detail,
            log_tail=tuple(line[:TAIL_WIDTH] for line in last),
        )

    async def _keep(self) -> None:
        back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        if pairing := str(self._recipe.pairing):
            self._say(f"has {pairing}")
        while True:
            status, ending = await self._run_once()
            if self.state is State.STARTING:
                return self._enter(State.FAILED, f"{ending} before it was ready")
            if status == 0:  # somebody asked it to
                engine = self.duty.kind == "engine"
                return self._enter(State.DRAINED if engine else State.STOPPED, ending)
            if self.state is State.READY and time.monotonic() - self._since >= HEALTHY_SECONDS:
                back_off.reset()
            self._enter(State.RESTARTING, ending)
            await back_off.pause()
            self._restarts += 1

    async def _run_once(self) -> tuple[int | None, str]:
        self._say(f"runs {shlex.join(self._recipe.command)}")
        try:
            self._process = process = Process(self._recipe, self._hear)
        except (OSError, ValueError) as error:
            return None, f"Could not be run ({error})"
        if address := self._recipe.healthy_at:
            await self._poll(address, process)
        status = await asyncio.shield(process.ended)
        self._process = None
        return status, _ending(status)

    async def _poll(self, address: Address, process: Process) -> None:
        while not (await asyncio.wait([process.ended], timeout=POLL_SECONDS))[0]:
            if await asyncio.to_thread(health.complaint, address) is None:
                self._enter(State.READY)
                break

    def _hear(self, output: bytes) -> None:
        lines = self._log.feed(output)
        ready_line = self._recipe.ready_line
        awaited = ready_line if self._keeping and self.state is not State.READY else None
        if awaited and (match := awaited.search(b"\n".join(lines))):
            self._enter(State.READY, match[0].decode(errors="replace"))

    def _enter(self, state: State, detail: str = "") -> None:
        self.state, self._detail, self._since = state, detail, time.monotonic()
        if state is not State.STARTING:
            self._say(f"is {state}" + (f": {detail}" if detail else ""))
        self._on_change()

    def _say(self, news: str) -> None:
        log.info("%s %s", self.duty.name, news)
        self._log.note(f"{time.strftime('%H:%M:%S')} keeper: {self.duty.name} {news}")


def _ending(status: int) -> str:
    if status >= 0:
        return f"Exited with status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"Ended by signal {-status} ({signal.strsignal(-status)}{hint})"
