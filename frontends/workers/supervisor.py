"""Keeps a server's workers running. It reads no request, and has no connection to an engine."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from ...errors import HostlessError
from ...nic.back_off import BackOff
from ..plan import Plan
from .board import Board, shared_memory
from .handover import Dealer
from .messages import Ready, Stop
from .process import EXIT_SECONDS, WorkerProcess

log = logging.getLogger(__name__)

FIRST_BACK_OFF_SECONDS = 0.1
LONGEST_BACK_OFF_SECONDS = 10.0
STEADY_SECONDS = 30.0  # of serving, after which a worker's death is not one of a series


class Supervisor:
    """Its workers start at once. `close` it in any case."""

    def __init__(self, workers: int) -> None:
        self._board_fd = shared_memory(workers)
        self._board = Board(workers, fd=self._board_fd)
        self._processes = [WorkerProcess(each, workers, self._board_fd) for each in range(workers)]
        self._serving: set[int] = set()
        self._stopping = False

    async def serve(
        self,
        plan: Plan,
        sockets: Sequence[socket.socket],
        *,
        stop: asyncio.Event,
        on_ready: Callable[[str], None],
    ) -> None:
        """As `server.serve`. If any worker fails to start, so does this, with the first cause."""
        first = await self._start_all(plan)
        with closing(Dealer(sockets)) as dealer:
            for worker in range(len(self._processes)):
                self._enlist(worker, dealer)
            keepers = {
                worker: asyncio.create_task(self._keep(worker, plan, first, dealer))
                for worker in self._serving
            }
            try:
                on_ready(next(iter(first.models)))
                await stop.wait()
                self._tell_to_stop(keepers)
                await self._drain(plan.settings.shutdown_timeout)
            finally:
                self._tell_to_stop(keepers)
                try:
                    await asyncio.wait(keepers.values(), timeout=EXIT_SECONDS)
                finally:
                    await _cancel(list(keepers.values()))

    def close(self) -> None:
        for process in self._processes:
            process.close()
        os.close(self._board_fd)

    async def _start_all(self, plan: Plan) -> Ready:
        starts = [asyncio.create_task(process.start(plan)) for process in self._processes]
        try:
            first, *others = await asyncio.gather(*starts)
        finally:
            await _cancel(starts)
        for other in others:
            _check_same_models(other, first, plan)
        return first

    def _tell_to_stop(self, keepers: dict[int, asyncio.Task[None]]) -> None:
        self._stopping = True
        for worker, keeper in keepers.items():
            if worker in self._serving:
                self._processes[worker].tell(Stop())
            else:
                keeper.cancel()

    async def _drain(self, seconds: float) -> None:
        """Idle workers stay meanwhile, so that new requests get their 503."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for worker in list(self._serving):
                    await self._processes[worker].drained.wait()

    def _enlist(self, worker: int, dealer: Dealer) -> None:
        self._serving.add(worker)
        dealer.add(self._processes[worker].inbox)

    async def _keep(self, worker: int, plan: Plan, first: Ready, dealer: Dealer) -> None:
        back_off = BackOff(FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
        while True:
            process, since = self._processes[worker], time.monotonic()
            cause = await process.ended()
            self._serving.remove(worker)
            dealer.remove(process.inbox)
            process.close()
            self._board.forget(worker)
            if self._stopping:
                return
            log.warning("%s Starting another.", cause.one_line())
            if time.monotonic() - since > STEADY_SECONDS:
                back_off.reset()
            await self._replace(worker, plan, first, back_off)
            self._enlist(worker, dealer)
            log.info("Worker %d is back", worker)

    async def _replace(self, worker: int, plan: Plan, first: Ready, back_off: BackOff) -> None:
        while True:
            await back_off.pause()
            try:
                self._processes[worker] = WorkerProcess(worker, self._board.workers, self._board_fd)
                ready = await self._processes[worker].start(plan)
                if plan.keeps_its_model:  # otherwise the others may have moved on since
                    _check_same_models(ready, first, plan)
                return
            except HostlessError as error:
                self._processes[worker].close()
                log.warning("Worker %d is not back yet: %s", worker, error.one_line())


def _check_same_models(ready: Ready, first: Ready, plan: Plan) -> None:
    for name, ours in first.models.items():
        theirs = (
            next(iter(ready.models.values())) if plan.keeps_its_model else ready.models.get(name)
        )
        if differences := theirs and theirs.differences(ours):
            raise HostlessError(
                f"Workers found engines of models that differ in {', '.join(differences)}; "
                "run one model under each name."
            )


async def _cancel(tasks: Sequence[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
