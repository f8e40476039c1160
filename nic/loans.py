"""The slots that the host has lent to frontends."""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._native import lib
from ..ringbuf.channel import CLOSURES
from .fabric import Lease, LentFiles, Slots

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.5
# A closed slot stays readable this long, so that its frontend can learn why.
GRACE_SECONDS = 1.0


@dataclass
class _Loan:
    lease: Lease
    target: Any
    closed_at: float | None = None


class Loans:
    """The `Lender` of slots.

    A slot goes back only after its target is revoked, so no late WRITE reaches the next peer.
    """

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._loans: dict[int, _Loan] = {}

    @property
    def doorbell(self) -> int:
        """That wakes the device."""
        return self._slots.doorbell

    def __len__(self) -> int:
        return len(self._loans)

    def lend(self, expose: Callable[[Lease], Any], *, polled: bool) -> Lease | None:
        """`expose` returns an `HlTarget *` for the lease's regions. None if every slot is taken."""
        lease = self._slots.lease(polled=polled)
        if lease is not None:
            try:
                self._loans[lease.epoch] = _Loan(lease, expose(lease))
            except BaseException:
                self._slots.give_back(lease)
                raise
        return lease

    def revoke(self, epoch: int) -> None:
        if loan := self._loans.pop(epoch, None):
            lib.hl_target_revoke(loan.target)
            self._slots.give_back(loan.lease)

    def sweep(self) -> None:
        """Takes back what is of no more use. Nothing announces that, so call it periodically."""
        for loan in list(self._loans.values()):
            # The failure first: a frontend that leaves hangs up right after its farewell.
            lease, cause = loan.lease, _failure(loan)
            if lease.state() == lib.HL_SLOT_LEFT:
                self.revoke(lease.epoch)
            elif cause:
                log.warning("Slot %d is revoked: %s", lease.index, cause)
                self.revoke(lease.epoch)

    def close(self) -> None:
        for epoch in list(self._loans):
            self.revoke(epoch)


class SlotFiles:
    """The `FileLender` of slots."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._status_fd = slots.status.share_read_only()

    def lend_files(self) -> LentFiles | None:
        lease = self._slots.lease()
        if lease is None:
            return None
        return LentFiles(
            lease.epoch,
            [lease.slot.share(), self._status_fd, self._slots.doorbell, lease.doorbell],
            partial(self._slots.give_back, lease),
            polled=not self._slots.rings_doorbells,
        )

    def close(self) -> None:
        os.close(self._status_fd)


def _failure(loan: _Loan) -> str | None:
    if lib.hl_target_ended(loan.target):
        return "its connection broke"
    closure = CLOSURES.get(loan.lease.state())
    if closure and loan.closed_at is None:
        loan.closed_at = time.monotonic()
    if loan.closed_at is not None and time.monotonic() > loan.closed_at + GRACE_SECONDS:
        return closure
    return None
