"""Requests that leave an engine which drains or is cut off."""

import asyncio
from contextlib import aclosing
from itertools import product

import pytest
from msgspec.structs import replace

from hostless.frontends.fleet.fallback import Fallback
from hostless.nic.draining import drain
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.link import EngineLink
from hostless.nic.session import SHUTTING_DOWN
from hostless.ringbuf.records import End, Final
from support.clusters import prompt_of
from support.fleets import address_of, all_connected, opened
from support.links import KEY, PATIENCE, Reply, request, until
from support.masks import Guided, scattered
from support.processes import frozen
from support.relays import Relay

pytestmark = pytest.mark.slow

SAMPLED = {"temperature": 1.0, "seed": 3, "logprobs": 2, "presence_penalty": 1.0}


@pytest.fixture(scope="module")
def engines(module_cluster):
    return module_cluster.engines("both", "both")


class Moved(Guided):
    """Its engine seems to drain for an instant, after that many events."""

    def __init__(self, fleet, wanted, after=None, on_move=lambda journey: None):
        self._after, self._on_move = after, on_move
        vocab_size = fleet.limits().vocab_size
        rule = scattered(vocab_size) if wanted.masked else lambda _: None
        super().__init__(fleet, wanted, rule, vocab_size)
        self.first_engine = self.ticket.engine
        self._move_if_due()

    def on_token(self, token):
        # A mask may be written before a move begins, or during it.
        steps = [lambda: Guided.on_token(self, token), lambda: self._move_if_due(token)]
        for step in steps[:: 1 if token.position % 2 else -1]:
            step()

    def _move_if_due(self, token=None):
        if len(self.tokens) + (token is not None and token not in self.tokens) == self._after:
            session = self.ticket._member.link._session
            session.problem = SHUTTING_DOWN
            self.ticket.move_if_stranded()
            asyncio.get_running_loop().call_soon(setattr, session, "problem", None)
            self._on_move(self.ticket)


class Held(Guided):
    """It stands still on its engine after a few tokens, for want of a mask, until `go_on`."""

    def __init__(self, fleet, wanted):
        self._rule = scattered(vocab_size := fleet.limits().vocab_size)
        self._held_at = len(wanted.prompt) + 3
        super().__init__(fleet, wanted, self._rule_until_held, vocab_size)

    def _rule_until_held(self, position):
        return self._rule(position) if position < self._held_at else None

    async def held(self):
        await until(lambda: len(self.tokens) == 3)
        return self

    async def go_on(self):
        self.rule = self._rule
        self._follow_rule(self._held_at)
        return await self


async def moved_to(engine, *replies):
    await until(lambda: all(reply.ticket.engine == address_of(engine) for reply in replies))


@pytest.mark.parametrize(
    ("kind", "second"),
    [
        *product(["plain", "masked", "scored"], ["answers", "refuses"]),
        *product(["plain", "scored"], ["is slower"]),  # the first gets no more masks meanwhile
    ],
)
def test_a_move_after_any_event_changes_nothing(engines, monkeypatch, kind, second):
    fields = {"masked": kind == "masked", "score_prompt": kind == "scored", **SAMPLED}
    wanted = request(prompt_of(5, 1), 5, **fields)
    submit, refusals = EngineLink.submit, []

    def submit_unless_moved(link, asked, journey, progress, names):
        if journey._fallback is None:
            return submit(link, asked, journey, progress, names)
        if second == "refuses":
            refusals.append(link)
            asyncio.get_running_loop().call_soon(journey.on_final, Final(End.DRAINING))
        return None

    if second != "is slower":  # the first would finish so short a reply
        monkeypatch.setattr(Fallback, "on_final", hold_final)
    if second != "answers":
        monkeypatch.setattr(EngineLink, "submit", submit_unless_moved)

    async def run():
        async with opened(engines) as fleet:
            whole = await Moved(fleet, wanted)
            for after in range(len(whole.tokens) + 1):
                moved = await Moved(fleet, wanted, after)
                assert (moved.outputs, moved.final.reason) == (whole.outputs, End.LENGTH)
                has_moved = second == "answers" and after < len(whole.tokens)
                assert (moved.ticket.engine != moved.first_engine) == has_moved
            assert fleet.tally.failovers == len(whole.tokens) * (second == "answers")
            assert len(refusals) == len(whole.tokens) * (second == "refuses")

    asyncio.run(run())


def hold_final(fallback, final):
    fallback._final = final


def test_a_cancel_during_a_move_frees_both_engines(engines):
    async def run():
        async with opened(engines) as fleet:
            loop, wanted = asyncio.get_running_loop(), request(prompt_of(20, 2), 50_000)
            for cancel in (lambda journey: journey.cancel(), lambda j: loop.call_soon(j.cancel)):
                reply = Moved(fleet, wanted, 2, cancel)
                await until(lambda: not fleet._ways.under_way)
                assert (len(reply.tokens), reply.final) == (2, None)

    asyncio.run(run())


def test_requests_wait_on_a_draining_engine_for_another_to_join_and_take_their_blocks_along(
    cluster, engines
):
    (leaving,) = cluster.engines(["--max-num-seqs", 2, "--shutdown-timeout", 0])
    wanted = [request(prompt_of(800, 10 + n), 8, masked=True, **SAMPLED) for n in range(2)]
    wanted.append(replace(wanted[0], prompt=prompt_of(30, 12), masked=False, score_prompt=True))

    async def run():
        async with opened([leaving], grows=True) as fleet:
            running = [await Held(fleet, each).held() for each in wanted[:2]]
            queued = Reply(fleet, wanted[2])
            async with aclosing(drain(address_of(leaving), KEY, PATIENCE)) as reports:
                while (await anext(reports)).waiting != 1:
                    pass
                await until(fleet.problem)
                assert (await fleet.nodes())[0].status.draining
                with pytest.MonkeyPatch.context() as patch:  # until the movers have met
                    patch.setattr(fleet._roster, "has_refuge", lambda *_: False)
                    fleet.join(address_of(engines[0]))
                    while not (await fleet.nodes())[1].sources:
                        await asyncio.sleep(0.02)
                before = (await fleet.nodes())[1]
                await moved_to(engines[0], *running, queued)
                replies = [*[await each.go_on() for each in running], await queued]
                async for _ in reports:
                    pass
            after = (await fleet.nodes())[1]
            assert after.load.bytes > before.load.bytes
            assert after.status.computed_tokens - before.status.computed_tokens < 100
            assert fleet.tally.failovers == 3
            for reply, each in zip(replies, wanted, strict=True):
                assert reply.outputs == (await Moved(fleet, each)).outputs

    asyncio.run(run())
    assert leaving.finish() == 0


def test_a_request_leaves_an_engine_that_is_cut_off_without_waiting_for_the_link_to_fail(engines):
    wanted = request(prompt_of(800, 20), 8, masked=True, **SAMPLED)

    async def run(relay):
        async with opened([relay], options=FabricOptions(fabric="tcp"), grows=True) as fleet:
            reply = await Held(fleet, wanted).held()
            fleet.join(address_of(engines[1]))
            await all_connected(fleet, 2)
            relay.stall()
            await moved_to(engines[1], reply)
            assert fleet._roster.members[0].problem() is None
            assert reply.ticket._route.source is None
            await reply.go_on()
            relay.resume()
            assert reply.outputs == (await Moved(fleet, wanted)).outputs

    with Relay(engines[0]) as relay:
        asyncio.run(run(relay))


def test_a_long_step_is_not_taken_for_a_partition(engines):
    async def run():
        async with opened(engines, options=FabricOptions(fabric="tcp")) as fleet:
            link = fleet._roster.members[0].link
            with frozen(engines[0].device):
                await until(lambda: link._session._silent_ticks > 5)
                await until(lambda: not link.cut_off)
                assert link.problem() is None

    asyncio.run(run())
