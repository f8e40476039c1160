"""A directory of many pieces that changes while it is read."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from hostless.kvfabric import name_follower
from hostless.kvfabric.name_follower import NameFollower
from hostless.ringbuf.status import BlockChange

ENTRIES, PIECE, LOG = 400, 16, 64


class ChurningNode:
    """It is the reader and the listener. Every read finds a few blocks replaced."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.directory = [self.rng.randbytes(16) for _ in range(ENTRIES)]
        self.log, self.copy, self.resets = [], set(), 0
        self.churn, self.spoilt = 3, None

    def replace(self, blocks):
        for entry in self.rng.choices(range(ENTRIES), k=blocks):
            self.log.append(BlockChange(False, self.directory[entry]))
            self.directory[entry] = self.rng.randbytes(16)
            self.log.append(BlockChange(True, self.directory[entry]))

    async def changes(self, first, end):
        self.replace(self.churn)
        readable = first >= len(self.log) - LOG and first != self.spoilt
        return self.log[first : min(end, first + PIECE)] if readable else []

    async def held(self, first):
        self.replace(self.churn)
        return self.directory[first : first + PIECE]

    def on_reset(self, offer):
        self.copy.clear()
        self.resets += 1

    def on_held(self, names):
        self.copy.update(names)

    def on_changes(self, changes):
        for change in changes:
            (self.copy.add if change.stored else self.copy.discard)(change.name)

    async def settle(self, follower):
        for _ in range(2 * ENTRIES // PIECE):
            await follower.advance(len(self.log))
        self.churn = 0
        assert await follower.advance(len(self.log))
        assert self.copy == set(self.directory)


@pytest.fixture(params=range(5))
def followed(request, monkeypatch):
    monkeypatch.setattr(name_follower, "PIECE_ENTRIES", PIECE)
    monkeypatch.setattr(name_follower, "LOG_ENTRIES", LOG)
    node = ChurningNode(request.param)
    return node, NameFollower(node, SimpleNamespace(entries=ENTRIES), node, 0)


def test_a_snapshot_that_outlasts_a_lap_of_the_log_joins_it_without_a_gap(followed):
    node, follower = followed
    asyncio.run(node.settle(follower))
    assert len(node.log) > 2 * LOG
    assert node.resets == 1


def test_an_entry_that_stays_unreadable_leads_to_a_new_snapshot(followed):
    node, follower = followed
    node.churn, node.spoilt = 0, 0
    node.replace(1)
    asyncio.run(node.settle(follower))
    assert node.resets == 2
