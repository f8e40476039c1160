"""A fleet in this process, on real engines, with a fault at each stage of a request."""

import asyncio

import pytest
from msgspec.structs import replace

from hostless.frontends.fleet import setbacks
from hostless.frontends.fleet.fleet import Fleet
from hostless.kvfabric.block_names import BlockNames
from hostless.nic import link as link_module
from hostless.nic.address import Address
from hostless.nic.link import EngineLink
from hostless.nic.ticket import LinkDown, QueueFull
from hostless.ringbuf.dispatcher import Dispatcher
from hostless.ringbuf.records import End
from support.clusters import prompt_of
from support.fleets import opened
from support.links import KEY, PATIENCE, Reply, request, until
from support.masks import Guided, scattered
from support.processes import frozen

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def engines(module_cluster):
    return module_cluster.engines("prefill", "decode", "decode", "decode")


@pytest.fixture
def cuts(monkeypatch):
    """For each number in it, an engine is lost once it has delivered that many more events.

    As after a hang, the events that it had written still arrive.
    """
    remaining, deliver = [], Dispatcher.deliver

    def deliver_until_cut(dispatcher, events):
        for event in events:
            if remaining and dispatcher._on_device[event[0]].listener:
                remaining[0] -= 1
                if remaining[0] < 0:
                    del remaining[0]
                    dispatcher.fail_all("It was cut off.")
            deliver(dispatcher, [event])

    monkeypatch.setattr(Dispatcher, "deliver", deliver_until_cut)
    return remaining


@pytest.mark.parametrize(
    ("ending", "score_prompt", "max_tokens"),
    [(End.LENGTH, False, 6), (End.STOP, False, 6), (End.STOP, True, 6), (End.LENGTH, True, 0)],
)
def test_a_loss_after_any_event_changes_nothing(engines, cuts, ending, score_prompt, max_tokens):
    fields = {"temperature": 1.0, "seed": 3, "logprobs": 2, "presence_penalty": 1.0}
    wanted = request(prompt_of(20, 1), max_tokens, score_prompt=score_prompt, **fields)

    async def run(wanted):
        async with opened(engines[1:3]) as fleet:
            if ending is End.STOP:
                wanted = replace(wanted, stop_ids=[(await Reply(fleet, wanted)).ids[-2]])
            whole = await Reply(fleet, wanted)
            assert whole.final.reason is ending
            for cut in range(len(whole.tokens) + 1):
                cuts.append(cut)
                resumed = await Reply(fleet, wanted)
                assert (resumed.outputs, resumed.final.reason) == (whole.outputs, ending)
                assert {t.cached_tokens for t in resumed.tokens} == {resumed.final.cached_tokens}
            # With only the final event lost, there was nothing to go on with.
            assert (cuts, fleet.tally.failovers) == ([], len(whole.tokens))

    asyncio.run(run(wanted))


def test_masks_follow_a_request_past_its_prefill_engine_and_a_loss_after_any_token(engines, cuts):
    wanted = request(prompt_of(600, 30), 4, temperature=1.0, logprobs=0, masked=True)

    async def run():
        async with opened(engines[:3]) as fleet:
            vocab_size = fleet.limits().vocab_size
            rule = scattered(vocab_size)
            whole = await Guided(fleet, wanted, rule, vocab_size)
            assert (len(whole.ids), fleet.tally.disaggregated_requests) == (4, 1)
            assert whole.obeys(rule)
        async with opened(engines[1:3]) as fleet:
            for cut in range(4):
                cuts.append(cut)
                assert (await Guided(fleet, wanted, rule, vocab_size)).outputs == whole.outputs
            assert fleet.tally.failovers == 4

    asyncio.run(run())


def test_priority_and_account_follow_a_request_to_its_prefill_engine_and_past_a_loss(
    engines, cuts, monkeypatch
):
    sent, submit = [], Dispatcher.submit

    def note(dispatcher, request, *rest):
        sent.append((request.max_tokens, request.account, request.priority))
        return submit(dispatcher, request, *rest)

    async def run():
        async with opened(engines[:3]) as fleet:
            cuts.append(3)
            await Reply(fleet, request(prompt_of(600, 31), 8, account="a", priority=-7))

    monkeypatch.setattr(Dispatcher, "submit", note)
    asyncio.run(run())
    assert sent == [(0, "a", -7), (8, "a", -7), (8, "a", -7)]


def test_a_request_that_keeps_losing_engines_is_kept_from_the_rest(engines, cuts):
    async def run():
        async with opened(engines) as fleet:
            cuts.extend([2] + [0] * 9)
            fatal = await Reply(fleet, request(prompt_of(20, 2), 50))
            assert (len(fatal.tokens), fatal.final.reason) == (2, End.LINK_LOST)
            assert fatal.final.detail.count("It was cut off.") == setbacks.MOST_LOSSES_IN_A_ROW
            assert fleet.tally.failovers == setbacks.MOST_LOSSES_IN_A_ROW - 1 < len(engines) - 1

            cuts[:] = [1] * 50
            unlucky = await Reply(fleet, request(prompt_of(20, 2), 50))
            assert len(unlucky.tokens) == setbacks.MOST_FAILOVERS + 1
            assert "lost too many engines" in unlucky.final.detail

    asyncio.run(run())


def test_a_cancel_at_any_moment_leaves_nothing_held_and_is_the_last_word(engines, cuts):
    async def run():
        async with opened(engines[:3]) as fleet:
            replies = []
            for turn, pause in enumerate([None, 0, 0, 0.001, 0.003, 0.01, 0.03, 0.1]):
                reply = Reply(fleet, request(prompt_of(1500, 10 + turn), 20_000))
                if pause is not None:
                    await asyncio.sleep(pause)
                reply.ticket.cancel()
                replies.append((reply, len(reply.tokens)))

            between = Reply(fleet, request(prompt_of(20, 3), 20_000))
            await between.started.wait()
            between.ticket._member.link._session._dispatcher.fail_all("It was cut off.")
            between.ticket.cancel()
            replies.append((between, len(between.tokens)))
        assert all((len(reply.tokens), reply.final) == (heard, None) for reply, heard in replies)
        assert fleet.tally.failovers == 0

    asyncio.run(run())


@pytest.mark.parametrize("refusing", ["prefill", "decode"])
def test_a_refused_leg_leaves_nothing_held(engines, monkeypatch, refusing):
    submit = EngineLink.submit

    def submit_too_much(link, asked, *arguments, **options):
        if (asked.max_tokens == 0) == (refusing == "prefill"):
            asked = replace(asked, max_tokens=2**30)
        return submit(link, asked, *arguments, **options)

    async def run():
        async with opened(engines[:2]) as fleet:
            monkeypatch.setattr(EngineLink, "submit", submit_too_much)
            reply = await Reply(fleet, request(prompt_of(3000, refusing), 4))
            outcome = reply.final.reason, len(reply.tokens), fleet.tally.disaggregated_requests
            # A failed prefill leg is only a cache miss.
            assert (
                outcome
                == {"prefill": (End.LENGTH, 4, 0), "decode": (End.TOO_LARGE, 0, 1)}[refusing]
            )

    asyncio.run(run())


def test_a_hung_prefill_engine_is_passed_over_long_before_the_device_timeout(engines):
    async def run():
        async with opened(engines[:2], device_timeout=10 * PATIENCE) as fleet:
            with frozen(engines[0].device):
                reply = await Reply(fleet, request(prompt_of(600, 4), 4))
            assert (reply.final.reason, reply.final.cached_tokens) == (End.LENGTH, 0)

    asyncio.run(run())


def test_new_requests_avoid_a_quiet_engine_and_old_ones_leave_it_at_the_timeout(engines):
    async def run():
        async with opened(engines[1:3], device_timeout=3, routing="round-robin") as fleet:
            hung = fleet._roster.members[0]
            with frozen(engines[1].device):
                early = Reply(fleet, request(prompt_of(100, 5), 4))
                assert early.ticket.engine == hung.address
                await until(lambda: hung.link.quiet)
                assert hung.problem() is None
                late = [Reply(fleet, request(prompt_of(100, 5), 4)) for _ in range(4)]
                assert hung.address not in {reply.ticket.engine for reply in late}
                outputs = [(await reply).outputs for reply in [early, *late]]
            assert outputs == [outputs[0]] * 5
            # None waited for the blocks that the hung engine was to compute.
            assert (await fleet.nodes())[1].load.abandoned_pulls == 0
            assert (len(outputs[0]), fleet.tally.failovers) == (4, 1)

    asyncio.run(run())


def test_a_full_engine_is_passed_over_until_all_are_full(engines, monkeypatch):
    async def run():
        async with opened(engines[1:3]) as fleet:
            monkeypatch.setattr(link_module, "MOST_QUEUED_REQUESTS", 2)
            replies = []
            with frozen(engines[1].device, engines[2].device), pytest.raises(QueueFull):  # noqa: PT012
                for _ in range(1000):
                    replies.append(Reply(fleet, request([9], 1)))
            assert all(member.link.full for member in fleet._roster.members)
            assert {(await reply).final.reason for reply in replies} == {End.LENGTH}

    asyncio.run(run())


@pytest.mark.parametrize("count", [1, 2])
def test_a_prompt_is_hashed_once_and_a_lone_engine_is_not_watched(engines, monkeypatch, count):
    hashed, blocks = [], BlockNames.blocks
    monkeypatch.setattr(BlockNames, "blocks", lambda *given: hashed.append(1) or blocks(*given))

    async def run():
        async with opened(engines[:count]) as fleet:
            await Reply(fleet, request(prompt_of(600, 20 + count), 2))
            assert (len(hashed), fleet.tally.disaggregated_requests) == (1, count - 1)
            assert [node.load is None for node in await fleet.nodes()] == [count == 1] * count

    asyncio.run(run())


def test_closing_ends_every_request_once(engines):
    async def run():
        fleet = Fleet([Address.parse(engine.address) for engine in engines], KEY, PATIENCE)
        await fleet.open(PATIENCE)
        replies = [Reply(fleet, request(prompt_of(size, 6), 20_000)) for size in (20, 2000)]
        await fleet.close()
        assert {reply.final.detail for reply in replies} == {"The frontend is shutting down."}
        with pytest.raises(LinkDown):
            Reply(fleet, request([9], 1))

    asyncio.run(run())
