"""A real roster, links, sessions and dispatchers, over channels that the test plays."""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

from hostless.frontends.fleet.limits import FleetLimits
from hostless.frontends.fleet.roster import Roster
from hostless.nic import engine_dialler, session
from hostless.nic import link as link_module
from hostless.nic.address import Address
from hostless.nic.dial import Dialled
from hostless.nic.engine_info import EngineInfo, Limits
from hostless.nic.fingerprint import Fingerprint
from hostless.nic.ticket import NO_MASKS, LinkDown, MasksUnsupported, QueueFull
from hostless.ringbuf.channel import Traffic
from hostless.ringbuf.records import End, Final, Request, Sampling
from hostless.ringbuf.slot_shape import SlotShape

MODEL = Fingerprint(weights="", quantisation="", config="", tokenizer="", kv_layout="")
NAMER = SimpleNamespace(tenant=lambda _: bytes(16), blocks=lambda *_: b"")
REFUSALS = (LinkDown, MasksUnsupported, QueueFull)


class Played:
    """A connection and its channel, with credit for one request."""

    fabric = description = "shm"
    hang_up = None

    def __init__(self, mask_slots):
        self.channel, self.doorbell = self, os.eventfd(0)
        self.shape = SlotShape(
            command_ring_bytes=0,
            event_ring_bytes=0,
            request_credits=1,
            page_credits=8,
            mask_slots=mask_slots,
        )
        self.page = SimpleNamespace(heartbeat=0, draining=False)
        self.status, self.traffic = lambda: self.page, lambda: Traffic(0, 0, 0, 0)
        self.stage, self.flush = lambda _: True, lambda: None

    def close(self):
        os.close(self.doorbell)


def usable_from_scratch(roster, request, spurned, with_prefill):
    causes = {}
    for m in roster.members:
        cause = m.problem() or spurned.get(m)
        if not cause and request.masked and not m.link.takes_masks:
            cause = NO_MASKS
        causes[m] = cause or m.misfit(len(request.prompt) + request.max_tokens)
    if not (fit := [m for m in roster.members if not causes[m]]):
        refusal = MasksUnsupported if set(causes.values()) == {NO_MASKS} else LinkDown
        raise refusal(roster.explain(causes))
    if not (free := [m for m in fit if not m.link.full]):
        raise link_module.queue_full()
    lively = [m for m in free if not m.link.quiet] or free
    answering = [m for m in lively if not m.only_prefills]
    helpers = [
        m
        for m in roster.members
        if not (m.problem() or m in spurned or m.misfit(len(request.prompt)))
        and (with_prefill and m.only_prefills and not (m.link.full or m.link.quiet))
    ]
    return [m.index for m in (answering + helpers if answering else lively)]


def limits_from_scratch(roster):
    joined = [m for m in roster.members if m.joined]
    every = [m.link.engine.limits for m in joined]
    if not joined or len(roster.members) == 1:
        return every[0] if joined else roster.model.limits
    answering = [m.link.engine.limits for m in joined if not (m.problem() or m.only_prefills)]
    return FleetLimits.of(every, answering)


def outcome(ask, *arguments, **keywords):
    try:
        return ask(*arguments, **keywords)
    except REFUSALS as refusal:
        return type(refusal), str(refusal)


class Trial:
    """It is its requests' listener, so it also checks from within a link's own work."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), count(1)
        self.roster, self.tickets = Roster(self.new_link), []
        self.seen, self.mismatches = Counter(), []

    def new_link(self, address, on_change):
        return link_module.EngineLink(address, None, lambda *_: NAMER, 1.5, on_change=on_change)

    async def dial(self, *_):
        rng = self.rng
        limits = Limits(vocab_size=9, max_model_len=rng.choice([4, 6, 8]), kv_cache_tokens=7)
        kv = SimpleNamespace(node=rng.randint(1, 4), role=rng.choice(["both", "decode", "prefill"]))
        engine = EngineInfo(model_name="", fingerprint=MODEL, limits=limits, text=None, kv=kv)
        return Dialled(engine, Played(mask_slots=rng.randint(0, 1)), {})

    def request(self):
        prompt, most, masked = (self.rng.randint(1, n) for n in (6, 3, 4))
        return Request(
            prompt=[1] * prompt, max_tokens=most, sampling=Sampling(seed=0), masked=masked == 1
        )

    def check(self, *_):
        roster, rng = self.roster, self.rng
        quiet = {m.node for m in roster.members if m.joined and m.link.quiet}
        pairs = [(roster.limits(), limits_from_scratch(roster))]
        pairs += [({node for node in range(1, 5) if roster.is_quiet(node)}, quiet)]
        pairs += [(roster.index_at(m.address), m.index) for m in roster.members]
        for _ in range(4):
            spurned = {m: "It failed." for m in roster.members if rng.random() < 0.05}
            request, with_prefill = self.request(), rng.random() < 0.7
            wanted = outcome(usable_from_scratch, roster, request, spurned, with_prefill)
            pairs += [(outcome(roster.usable, request, spurned, with_prefill=with_prefill), wanted)]
            self.seen[list if isinstance(wanted, list) else wanted[0]] += 1
        # A link would only log what its listener raises.
        self.mismatches += [(found, wanted) for found, wanted in pairs if found != wanted]

    on_final = check

    async def change(self):
        roster, rng = self.roster, self.rng
        joined = [member for member in roster.members if member.joined]
        if rng.random() < 0.04 or not roster.members:
            member = roster.add(Address("played", number := next(self.numbers)))
            self.check()
            roster.seat(member, number)
        elif rng.random() < 0.012 * len(roster.members):
            leaving = roster.remove(rng.choice(roster.members))
            self.check()
            await leaving
        elif rng.random() < 0.3 or not joined:
            await asyncio.sleep(0)  # in which engines join and reconnect
        elif not (link := rng.choice(joined).link)._session.ended:
            self.change_link(link, link._session)

    def change_link(self, link, current):
        rng, page = self.rng, current.status()
        match rng.choice(["submit"] * 5 + ["stall", "stall", "beat", "end", "cancel", "lose"]):
            case "submit":
                with suppress(*REFUSALS):
                    self.tickets.append(link.submit(self.request(), self))
            case "cancel" if self.tickets:
                self.tickets.pop().cancel()
            case "end":
                final = Final(rng.choice([End.LENGTH, End.RETURNED]))
                flights = list(current._dispatcher._on_device.values())
                current._dispatcher.deliver((*flight.handle, final) for flight in flights)
                self.check()
                current._dispatcher.send()
            case "stall":
                current._judge_health()
                current._judge_health()
            case "beat":
                page.heartbeat, page.draining = page.heartbeat + 1, rng.random() < 0.2
                current._judge_health()
            case "lose":
                current.lose("It was cut.")


@pytest.mark.parametrize("seed", range(3))
def test_a_roster_answers_as_it_would_from_scratch_after_any_change(seed, monkeypatch):
    trial = Trial(seed)
    monkeypatch.setattr(engine_dialler, "dial", trial.dial)
    monkeypatch.setattr(link_module, "MOST_QUEUED_REQUESTS", 2)
    monkeypatch.setattr(link_module.BackOff, "pause", lambda _: asyncio.sleep(0))
    monkeypatch.setattr(session.Session, "_tick", lambda _: None)  # the test is the clock

    async def run():
        trial.roster.seat(trial.roster.add(Address("played", 0)), 0)
        await trial.roster.gather(60)
        try:
            for _ in range(2000):
                await trial.change()
                trial.check()
                assert trial.mismatches == []
        finally:
            await trial.roster.close()

    asyncio.run(run())
    assert set(trial.seen) == {list, *REFUSALS}
