"""What a dispatcher sends, and when, to a channel that only takes note."""

import pytest

from hostless._native import ffi, lib
from hostless.ringbuf.backlog import MOST_PASSES, STRETCH
from hostless.ringbuf.channel import ChannelError
from hostless.ringbuf.dispatcher import Dispatcher
from hostless.ringbuf.progress import Progress
from hostless.ringbuf.records import End, Final
from hostless.ringbuf.slot_shape import SlotShape
from support.links import request


class Connection:
    """The channel, the namer, the clock and every request's listener."""

    def __init__(self, policy="priority", handles=64, pages=1000):
        self.shape = SlotShape(
            command_ring_bytes=0, event_ring_bytes=0, request_credits=handles, page_credits=pages
        )
        self.sent, self.now = [], 0.0
        self.dispatcher = Dispatcher(self, self, policy, clock=lambda: self.now)

    def stage(self, record):
        copy = ffi.new("HlRequest *")
        ffi.memmove(copy, record, min(len(record), ffi.sizeof("HlRequest")))
        if copy.header.kind == lib.HL_RECORD_REQUEST:
            assert copy.header.bytes == len(record)
            self.sent.append(copy)
        return True

    def flush(self):
        pass

    def tenant(self, tenant):
        return tenant.encode().ljust(16)

    def blocks(self, tenant_name, tokens):
        return bytes(len(tokens) // 16 * 16)

    def on_final(self, final):
        pass

    def submit(self, label=0, length=1, progress=None, **fields):
        flight = self.dispatcher.submit(
            request([1] * length, 1, seed=label, **fields), self, progress
        )
        self.dispatcher.send()
        return flight

    def end(self, record, reason=End.LENGTH):
        self.dispatcher.deliver([(record.handle.index, record.handle.generation, Final(reason))])
        self.dispatcher.send()

    @property
    def labels(self):
        return [record.sampling.seed for record in self.sent]


@pytest.mark.parametrize("length", [1, 5000], ids=["handles", "pages"])
def test_a_flood_leaves_credit_for_its_own_urgent_request_and_for_another_tenant(length):
    link = Connection()
    for salt in range(100):
        link.submit(0, length, account="flood", tenant=str(salt))
    link.submit(1, length, account="flood", priority=-1)
    assert link.labels[-1] == 1
    for step in range(100):
        link.submit(0, length, account="flood", priority=-2 - step)
    link.submit(2, length, account="other", priority=9)
    assert link.labels[-1] == 2
    assert len({record.account for record in link.sent}) == 2


def test_credit_that_comes_back_goes_to_the_tenant_that_has_least():
    link = Connection()
    for label, account in enumerate("ab"):
        for _ in range(200):
            link.submit(label, account=account)
    for ended in range(100):
        link.end(link.sent[ended])
    assert link.labels[100:].count(0) == pytest.approx(link.labels[100:].count(1), abs=1)


@pytest.mark.parametrize(
    ("policy", "order"),
    [("priority", [0, 4, 3, 2, 1]), ("fcfs", [0, 1, 2, 3, 4]), (None, [0, 1, 2, 3, 4])],
)
def test_the_backlog_is_in_the_engines_order(policy, order):
    link = Connection(policy, handles=1)
    for label, (priority, length) in enumerate([(0, 1), (1, 1), (0, 90), (0, 9), (-1, 90)]):
        link.submit(label, length, priority=priority)
    link.dispatcher.cancel(link.submit(5, priority=-2))
    for _ in order:
        link.end(link.sent[-1])
    assert link.labels == order
    assert link.dispatcher.idle


@pytest.mark.parametrize(
    ("fields", "most_passes"), [({"priority": 9}, MOST_PASSES), ({"length": 10}, 10 * STRETCH)]
)
def test_a_request_is_passed_only_so_often(fields, most_passes):
    link = Connection(handles=1)
    link.submit()
    link.submit(1, **fields)
    for _ in range(most_passes + 1):
        link.submit()
        link.end(link.sent[-1])
    assert link.labels.index(1) > most_passes * 3 / 4


def test_ever_better_priorities_keep_no_request_back_for_good():
    link = Connection(handles=1)
    link.submit()
    link.submit(1)
    for step in range(1, 2 * MOST_PASSES + 2):
        link.submit(priority=-step)
        link.end(link.sent[-1])
    assert (link.labels[-1], link.sent[-1].priority) == (1, 0)


def test_first_come_first_served_no_age_puts_a_request_ahead_of_one_sent_before_it():
    """A device that is in a step reads both at one time."""
    link = Connection("fcfs")
    link.submit()
    link.dispatcher.submit(request([1], 1), link)
    link.now = 0.002
    link.dispatcher.send()
    assert [record.waited_ms for record in link.sent] == [0, 0]


def test_priority_account_and_age_go_with_a_request_that_is_returned_or_moved():
    first, second, progress = Connection(), Connection(), Progress()
    first.submit(progress=progress, account="a", priority=-(2**31))
    first.now, second.now = 2.0, 3.0
    first.end(first.sent[0], End.RETURNED)
    second.submit(progress=progress, account="a", priority=-(2**31))
    records = first.sent + second.sent
    assert [record.waited_ms for record in records] == [0, 2000, 3000]
    assert {(record.priority, record.account) for record in records} == {(-(2**31), 0xE8B7BE43)}


def test_an_engine_of_an_earlier_release_gets_the_record_that_it_knows():
    link = Connection(None)
    link.submit(account="a", priority=5)
    assert (link.sent[0].header.bytes, link.sent[0].priority) == (120, 0)


def test_a_broken_channel_fails_the_send_and_not_the_submit():
    def stage(record):
        raise ChannelError("the peer is gone")

    link, finals = Connection(), []
    link.stage, link.on_final = stage, finals.append
    link.dispatcher.submit(request([1], 1), link)
    with pytest.raises(ChannelError):
        link.dispatcher.send()
    link.dispatcher.fail_all("gone")
    assert [final.reason for final in finals] == [End.LINK_LOST]
