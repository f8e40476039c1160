"""Keeps one channel's requests: sends what the credits cover and hands each event to its owner."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from .backlog import Backlog
from .channel import Channel, ChannelError
from .credit import Credit
from .encoding import FAILURES, BlockNamer, EncodedRequest, Handle, cancel_record
from .flight import Flight, Listener, tell_final
from .progress import Progress
from .records import End, Final, Request, Token
from .ring_use import RingUse

log = logging.getLogger(__name__)


class Dispatcher:
    """Listeners are called only from `deliver` and `fail_all`, and may submit and cancel."""

    def __init__(
        self,
        channel: Channel,
        namer: BlockNamer,
        policy: str | None,
        on_backlog: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`policy` is the engine's, or None if it is of a release without any. `on_backlog` is
        called as soon as `backlog` may have changed. It may only look.
        """
        self._channel = channel
        self._namer = namer
        self._policy = policy
        self._clock = clock
        self._backlog = Backlog(on_backlog, fair=policy == "priority")
        self._on_device: dict[int, Flight] = {}
        self._free_indexes = list(reversed(range(channel.shape.request_credits)))
        self._handles = Credit(channel.shape.request_credits)
        self._pages = Credit(channel.shape.page_credits)
        self._free_mask_slots = list(range(channel.shape.mask_slots, 0, -1))
        self._generation = 0
        self._sending: Flight | None = None
        self._unsent: deque[bytes] = deque()  # the records of `_sending` that the ring lacks

    @property
    def backlog(self) -> int:
        return len(self._backlog)

    @property
    def idle(self) -> bool:
        return not (self._backlog or self._on_device)

    def use(self) -> RingUse:
        handles, pages = self._handles.total, self._pages.total
        return RingUse(len(self._on_device), handles, pages - self._pages.free, pages, self.backlog)

    def submit(
        self,
        request: Request,
        listener: Listener,
        progress: Progress | None = None,
        names: bytes | None = None,
    ) -> Flight:
        """The next `send` takes it. It goes on from `progress`, which is kept up to date."""
        flight = Flight(request, listener, progress or Progress())
        if flight.progress.submitted_at is None:
            flight.progress.submitted_at = self._clock()
        self._encode(flight, names)
        self._backlog.give_place(flight)
        if not self._start_at_once(flight):
            self._backlog.add(flight)
        return flight

    def cancel(self, flight: Flight) -> None:
        """The next `send` takes the cancel, ahead of anything that waits."""
        if flight.listener is None:
            return
        flight.listener = None
        self._backlog.discard(flight)
        if flight is self._sending:
            self._unsent.clear()
        if flight.handle is not None and not self._channel.stage(cancel_record(flight.handle)):
            raise ChannelError("the command ring had no room for a cancel")

    def send_mask(self, flight: Flight) -> None:
        """That of its progress. If it has no mask slot yet, this is done when it gets one."""
        mask = flight.progress.mask
        if mask and flight.mask_slot and flight.handle is not None:
            self._channel.write_mask(flight.mask_slot, flight.handle, mask)

    def send(self) -> None:
        while self._unsent or self._start_next():
            if not self._channel.stage(self._unsent[0]):
                break
            self._unsent.popleft()
        self._channel.flush()

    def deliver(self, events: Iterable[tuple[int, int, Token | Final]]) -> None:
        for index, generation, event in events:
            flight = self._on_device.get(index)
            if flight is None or flight.handle != (index, generation):
                raise ChannelError("the device sent an event for an unknown request")
            if isinstance(event, Token):
                self._on_token(flight, event)
            if flight.pages:
                self._pages.give_back(flight.account, flight.priority, flight.pages)
                flight.pages = 0
            if isinstance(event, Final):
                self._on_final(flight, index, event)

    def fail_all(self, detail: str) -> None:
        """Ends every request for its listener, and cancels it if the channel still works."""
        for flight in [*self._on_device.values(), *self._backlog]:
            listener = flight.listener
            try:
                self.cancel(flight)
            except ChannelError:
                log.debug("A cancel could not be sent")
            tell_final(listener, Final(End.LINK_LOST, detail=detail))

    def _encode(self, flight: Flight, names: bytes | None = None) -> None:
        so_far, short = flight.progress, self._policy is None
        flight.encoded = EncodedRequest(
            flight.request, self._namer, so_far.generated, so_far.scored, names, short=short
        )

    def _pages_for(self, flight: Flight) -> int:
        """The device refuses what can never fit before it takes any pages for it."""
        assert flight.encoded is not None
        return flight.encoded.pages * (flight.encoded.pages <= self._pages.total)

    def _within_share(self, flight: Flight) -> bool:
        if self._policy != "priority" or not self._on_device:
            return True
        account, priority = flight.account, flight.priority
        if not self._handles.within_share(account, priority, 1):
            return False
        return self._pages.within_share(account, priority, self._pages_for(flight))

    def _whose_turn(self) -> Flight | None:
        """That of the account that has the fewest requests on the device."""
        firsts = self._backlog.firsts(has_mask_slot=bool(self._free_mask_slots))
        entitled = filter(self._within_share, firsts)
        return min(entitled, key=lambda flight: self._handles.held_by(flight.account), default=None)

    def _start_at_once(self, flight: Flight) -> bool:
        """Most requests find nobody waiting, and the backlog's order would only delay them."""
        if self._backlog or self._unsent or flight.request.masked:
            return False
        try:
            return self._within_share(flight) and self._start(flight)
        except ChannelError:
            return False  # `send` meets it again, and its caller expects it

    def _start_next(self) -> bool:
        flight = self._whose_turn() if self._backlog and self._free_indexes else None
        if flight is None or not self._start(flight):
            return False
        self._backlog.discard(flight, sent=True)
        self.send_mask(flight)
        return bool(self._unsent)

    def _start(self, flight: Flight) -> bool:
        """Stages its first record, if the credits and the ring allow."""
        if not self._free_indexes or (pages := self._pages_for(flight)) > self._pages.free:
            return False
        assert flight.encoded is not None
        assert flight.progress.submitted_at is not None
        handle = Handle(self._free_indexes[-1], self._generation)
        mask_slot = self._free_mask_slots[-1] if flight.request.masked else 0
        # An age is exact only to within a step, which would upset first come, first served.
        waited = self._clock() - flight.progress.submitted_at if self._policy == "priority" else 0
        records = flight.encoded.records(handle, mask_slot, waited)
        if not self._channel.stage(next(records)):
            return False
        self._on_device[self._free_indexes.pop()] = self._sending = flight
        self._generation = (self._generation + 1) % 2**32
        self._handles.take(flight.account, flight.priority, 1)
        self._pages.take(flight.account, flight.priority, pages)
        self._unsent.extend(records)
        flight.handle, flight.pages, flight.encoded = handle, pages, None
        if mask_slot:
            flight.mask_slot = self._free_mask_slots.pop()
        return True

    def _on_token(self, flight: Flight, token: Token) -> None:
        if flight.listener is None:
            return  # its progress may be another engine's to add to by now
        progress = flight.progress
        if token.position < len(flight.request.prompt):
            progress.scored += 1
        else:
            progress.generated.append(token.id)
        if progress.cached_tokens is None:
            progress.cached_tokens = token.cached_tokens
        elif progress.cached_tokens != token.cached_tokens:
            token = replace(token, cached_tokens=progress.cached_tokens)
        try:
            flight.listener.on_token(token)
        except Exception:
            log.exception("A request's listener failed")
            listener = flight.listener
            self.cancel(flight)
            tell_final(listener, Final(End.CANCELLED, detail=FAILURES[End.CANCELLED]))

    def _on_final(self, flight: Flight, index: int, final: Final) -> None:
        del self._on_device[index]
        self._free_indexes.append(index)
        self._handles.give_back(flight.account, flight.priority, 1)
        if flight.mask_slot:
            self._free_mask_slots.append(flight.mask_slot)
        flight.handle, flight.mask_slot = None, 0
        if flight is self._sending:
            self._sending = None
            self._unsent.clear()
        if flight.listener is not None and final.reason is End.RETURNED:
            if source := flight.request.source:  # it has long stopped computing them
                flight.request = replace(flight.request, source=replace(source, follows=False))
            self._encode(flight)
            self._backlog.add(flight)
            return
        if flight.progress.cached_tokens is not None:
            final = replace(final, cached_tokens=flight.progress.cached_tokens)
        listener, flight.listener = flight.listener, None
        tell_final(listener, final)
