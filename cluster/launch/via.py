"""A way to get machines and to run `hostless node` on them: locally, by ssh or through Slurm."""

from collections.abc import Callable
from typing import Protocol

from ..file.placement import Placement
from ..file.spec import ClusterSpec
from ..node.caller import Node

Say = Callable[[str], None]
"""Shows the operator one line of progress."""

Memo = dict[str, str]
"""What a via needs to find its machines again, such as a job's id. It goes in the record."""


class Via(Protocol):
    """Made from the cluster's name and a memo: an empty one for `launch`, and later the recorded
    one, since the file may have changed. A method that fails raises `HostlessError`.
    """

    memo: Memo
    in_job: bool  # the keepers are a job's steps: `acquire` starts them and `release` ends them

    def __init__(self, cluster: str, memo: Memo) -> None: ...

    def dry_run(self, spec: ClusterSpec) -> str:
        """The exact commands, or the script. It starts and creates nothing."""

    def acquire(self, spec: ClusterSpec, save_memo: Callable[[], None], say: Say) -> Placement:
        """Returns once `node` works for every machine. It calls `save_memo` as soon as
        there is something to release; `release` follows if it fails or is interrupted.
        """

    def node(self, machine: str, hostless: str | None) -> Node:
        """`hostless` is where the file says that the command is."""

    def ended(self) -> str | None:
        """Why the machines are gone, with all that ran there, or None while they may be ours."""

    def release(self, say: Say) -> None:
        """Gives the machines back, once their keepers were told to stop. It may be repeated."""
