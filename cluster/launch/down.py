"""Stops what a launch started."""

from ...errors import HostlessError
from ..node.caller import Node
from ..node.messages import Stop, Stopped
from . import interrupts
from .cluster import Cluster, listed
from .record import RecordedMachine, RecordFile
from .via import Say


def down(store: RecordFile, say: Say, *, forget: bool) -> bool:
    """Returns whether there was anything to do."""
    if store.find() is None:
        return False
    with store.locked():
        record = store.require()
        if record.down:
            return False
        take_down(Cluster(record), store, say, forget=forget)
    return True


def take_down(cluster: Cluster, store: RecordFile, say: Say, *, forget: bool = False) -> None:
    """A machine that does not answer stays in the record for the next try, unless `forget`."""
    record, via = cluster.record, cluster.via
    if any(machine.may_run for machine in record.machines) and not _ended(cluster):
        interrupts.run(_stop_machines(cluster, say))
    try:
        via.release(say)
    except HostlessError as error:
        if not forget:
            raise
        say(str(error))
    left = [] if via.in_job else [machine.name for machine in record.machines if machine.may_run]
    record.down = forget or not left
    store.save(record)
    if left and forget:
        say(f"Forgot {listed(left)}, where roles may still run")
    elif left:
        raise HostlessError(
            f"Roles may still run on {', '.join(left)}; run `hostless down` again later, or with "
            "--forget for a machine that is gone for good."
        )


def _ended(cluster: Cluster) -> bool:
    try:
        return cluster.via.ended() is not None
    except HostlessError:
        return False  # the calls that follow say what is wrong


async def _stop_machines(cluster: Cluster, say: Say) -> None:
    record = cluster.record

    async def stop(node: Node, machine: RecordedMachine) -> None:
        stopped = await node.answer(Stop(record.launch_id), Stopped, record.stop_seconds)
        machine.may_run = False
        if stopped.killed:
            say(f"Stopped {machine.name}, and had to kill {listed(stopped.killed)}")
        elif stopped.was_up:
            say(f"Stopped {machine.name}")

    # Frontends go first, so that the requests that they finish still have engines.
    for has_frontend in (True, False):
        wave = [
            m for m in record.machines if m.may_run and has_frontend == bool(m.named("frontend"))
        ]
        for error in filter(None, (await cluster.each(wave, stop)).values()):
            say(str(error))
