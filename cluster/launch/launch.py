"""Launches a cluster, or else leaves nothing of it."""

import secrets
from contextlib import suppress

from ...errors import HostlessError
from ...nic.cluster_key import VARIABLE, ClusterKey
from ..file.spec import ClusterSpec
from ..node.messages import LogLines
from . import interrupts
from .bring_up import BringUp
from .cluster import Cluster, RoleError, listed, make_via
from .down import take_down
from .logs import read_logs
from .progress import Progress
from .record import Record, RecordedMachine, RecordFile
from .status import survey

LOG_LINES = 30
MOST_LOGS_SHOWN = 3
LOG_SECONDS = 20.0
# Beyond the roles' own --shutdown-timeout: their grace after it, and the way to the machine.
STOP_MARGIN_SECONDS = 180.0


def dry_run(spec: ClusterSpec, via: str) -> str:
    return make_via(via, RecordFile(spec.path).cluster_name(spec.name), {}).dry_run(spec)


def launch(spec: ClusterSpec, via: str, seconds: float, progress: Progress) -> Record:
    """`seconds` is for the roles to become ready."""
    store = RecordFile(spec.path)
    key = ClusterKey.load().environment()[VARIABLE]
    with store.locked():
        _clear_earlier(store, progress)
        record = Record(
            file=store.real_path,
            cluster=store.cluster_name(spec.name),
            launch_id=secrets.token_hex(8),
            via=via,
            memo={},
            stop_seconds=_stop_seconds(spec),
        )
        cluster, steps = Cluster(record), None
        try:
            placement = cluster.via.acquire(spec, lambda: store.save(record), progress.say)
            record.etcd = placement.etcd
            record.machines = [RecordedMachine.of(machine) for machine in placement.machines]
            steps = BringUp(cluster, placement, progress)
            interrupts.run(steps.check())
            for machine in record.machines:
                machine.may_run = True
            store.save(record)
            interrupts.run(steps.start(key, seconds))
            interrupts.run(steps.probe())
            interrupts.run(steps.confirm())
        except BaseException as error:
            progress.waiting("")
            _show_logs(cluster, error, steps.starting() if steps else [], progress)
            _undo(cluster, store, progress)
            raise
    return record


def _clear_earlier(store: RecordFile, progress: Progress) -> None:
    """A reboot, a job's end or a killed launcher leaves a record of what no longer runs."""
    earlier = store.load()
    if earlier is None or earlier.down:
        return
    cluster = Cluster(earlier)
    found = survey(cluster)
    if found.running:
        where = f" at {listed(earlier.urls())}" if earlier.urls() else ""
        raise HostlessError(f"{store.file} is already up{where}; run `hostless down` on it first.")
    for error in found.errors:
        progress.say(str(error))
    if found.errors:
        raise HostlessError(
            f"An earlier launch of {store.file} may still run; run `hostless down` on it first."
        )
    take_down(cluster, store, progress.say)


def _show_logs(
    cluster: Cluster, error: BaseException, starting: list[str], progress: Progress
) -> None:
    logs: dict[str, list[str]] = {role: [] for role in starting[:MOST_LOGS_SHOWN]}
    if isinstance(error, RoleError):
        logs = {error.role: list(error.log)}

    def keep(_: str, part: LogLines) -> None:
        logs.setdefault(part.role, []).extend(part.lines)

    if unread := [role for role, lines in logs.items() if not lines]:
        with suppress(HostlessError, KeyboardInterrupt):
            read_logs(cluster, unread, LOG_LINES, keep, lambda _: None, LOG_SECONDS)
    for role, lines in logs.items():
        if lines:
            progress.say(f"The log of {role} on {cluster.record.roles()[role][0].name} ends:")
        for line in lines[-LOG_LINES:]:
            progress.say(f"  | {line}")


def _undo(cluster: Cluster, store: RecordFile, progress: Progress) -> None:
    """What goes wrong here must not hide why the launch failed."""
    if any(machine.may_run for machine in cluster.record.machines):
        progress.say("Undoing the launch")
    try:
        take_down(cluster, store, progress.say)
    except HostlessError as error:
        progress.say(str(error))
    except KeyboardInterrupt:
        progress.say("The launch is not fully undone; `hostless down` finishes that.")
        raise


def _stop_seconds(spec: ClusterSpec) -> float:
    """A machine stops its roles one kind after another."""
    longest: dict[str, float] = {}
    for group in spec.groups:
        seconds = group.settings.get("shutdown_timeout", 0.0)
        longest[group.kind] = max(longest.get(group.kind, 0.0), seconds)
    return sum(longest.values()) + STOP_MARGIN_SECONDS
