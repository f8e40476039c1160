"""A link by tcp is cut, or one of its ends is killed: no hang, no wrong token, nothing held."""

import asyncio
import re
import signal
from contextlib import ExitStack

import pytest

from hostless.nic import tcp
from hostless.nic.ticket import LinkDown
from hostless.ringbuf.records import End
from support.clients import ENDLESS, Stream, complete, health, text_of
from support.links import Reply, all_free, connected, request, until
from support.processes import Engine, Frontend, free_port, frozen, wait_until
from support.relays import Relay

pytestmark = pytest.mark.slow

SAMPLED = {"temperature": 1.0, "logprobs": 1}
BOUNDED = request([5] * 500, 500, **SAMPLED)
BY_TCP = ["--fabric", "tcp"]


@pytest.fixture
def epochs(monkeypatch):
    """Of this process's connections by tcp."""
    seen, connect = [], tcp.connect

    async def noting(*arguments):
        attachment = await connect(*arguments)
        seen.append(attachment.epoch)
        return attachment

    monkeypatch.setattr(tcp, "connect", noting)
    return seen


async def streaming(link):
    reply = Reply(link, request([5], ENDLESS, **SAMPLED))
    await reply.started.wait()
    return reply


async def stall_after_sending(engine, relay, link):
    """The engine gets a request, and the frontend hears nothing of it."""
    with frozen(engine.device):
        (sent,) = relay.sent
        with_prompt = len(sent) + 4 * len(BOUNDED.prompt)
        reply = Reply(link, BOUNDED)
        await until(lambda: len(sent) > with_prompt)
        relay.stall()
    return reply


async def check_lost(reply, link, cause):
    """It ended with a clear error, and once the link has healed it gives the same tokens again."""
    assert (await reply).final.reason is End.LINK_LOST
    assert cause in reply.final.detail
    await until(lambda: link.problem() is None)
    again = await Reply(link, request([5], len(reply.tokens), **SAMPLED))
    assert reply.outputs == again.outputs


def test_a_dropped_link_ends_its_requests_and_heals_under_a_new_epoch(engine, epochs):
    async def run(relay):
        async with (
            connected(relay.address, fabric="tcp") as link,
            connected(engine.address) as near,
        ):
            for _ in range(3):
                reply = await streaming(link)
                relay.drop()
                await reply
                with pytest.raises(LinkDown):
                    Reply(link, request([5], 1))
                assert link.status() is None
                await check_lost(reply, link, "the link is down")
                await until(lambda: all_free(near) and near.status().connections == 2)
            assert link.usage()["tcp"].connections == len(set(epochs)) == 4

    with Relay(engine) as relay:
        asyncio.run(run(relay))


def test_a_short_stall_loses_nothing(engine):
    async def run(relay):
        async with connected(relay.address, fabric="tcp") as link:
            early = await stall_after_sending(engine, relay, link)
            late = Reply(link, BOUNDED)
            await asyncio.sleep(1)
            assert early.tokens == late.tokens == []
            relay.resume()
            assert (await early).outputs == (await late).outputs
            assert len(late.tokens) == BOUNDED.max_tokens
            assert link.usage()["tcp"].connections == 1

    with Relay(engine) as relay:
        asyncio.run(run(relay))


def test_both_ends_give_up_on_a_silent_link_and_heal_once_it_is_back(long_model, epochs):
    async def run(engine, relay, frontend):
        expected = text_of(frontend)
        async with (
            connected(relay.address, fabric="tcp") as link,
            connected(engine.address) as near,
        ):
            with Stream(frontend) as stream:
                reply = await streaming(link)
                relay.stall()
                await until(lambda: all_free(near))
                # A transfer is under way in both frontends, and neither event loop waits for it.
                assert (health(frontend), link.problem()) == (200, None)
                await until(lambda: engine.output().count("is revoked") == 2)
                assert "timed out" in await asyncio.to_thread(stream.ending)
            await reply
            assert health(frontend) == complete(frontend)[0] == 503
            relay.resume()
            await check_lost(reply, link, "timed out")
            assert len(set(epochs)) == 2
            await until(lambda: health(frontend) == 200)
            assert text_of(frontend) == expected
            await until(lambda: all_free(near) and near.status().connections == 3)

    with (
        Engine(long_model, "--threads", 1, "--frontend-timeout", 2) as engine,
        Relay(engine) as relay,
        Frontend(relay, *BY_TCP) as frontend,
    ):
        asyncio.run(run(engine, relay, frontend))


def test_an_engine_gets_back_all_that_a_killed_frontend_held(engine):
    def held():
        return engine.host.num_fds(), engine.host.num_threads()

    async def run():
        async with connected(engine.address) as near:
            before, texts = held(), set()
            for _ in range(2):
                with Frontend(engine, *BY_TCP) as frontend, Stream(frontend):
                    texts.add(text_of(frontend))
                    frontend.process.kill()
                    await until(lambda: all_free(near) and near.status().connections == 1)
            assert len(texts) == 1
            await until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))

    asyncio.run(run())


def test_a_frontend_that_started_first_follows_its_engine_through_deaths(long_model, epochs):
    address = f"127.0.0.1:{free_port()}"

    def start_engine():
        """Each has another tcp port."""
        return stack.enter_context(Engine(long_model, "--threads", 1, "--listen", address))

    async def run(engine):
        expected = text_of(frontend)
        async with connected(address, fabric="tcp") as link:
            for victim, status in [("host", -signal.SIGKILL), ("device", 1)]:
                with Stream(frontend) as stream:
                    reply = await streaming(link)
                    getattr(engine, victim).kill()
                    assert "the engine has stopped" in stream.ending()
                assert engine.finish() == status
                assert health(frontend) == complete(frontend)[0] == 503
                engine = start_engine()
                await check_lost(reply, link, "the engine has stopped")
                await until(lambda: health(frontend) == 200)
                assert text_of(frontend) == expected
        assert len(set(epochs)) == 3
        assert len(re.findall(r"Reconnected to .* by tcp", frontend.output())) == 2

    with ExitStack() as stack:
        frontend = stack.push(Frontend(address, *BY_TCP))
        wait_until(lambda: frontend.tree[0].net_connections(), "the frontend to start")
        first = start_engine()
        frontend.__enter__()
        asyncio.run(run(first))


def test_a_stopping_engine_lets_a_distant_frontend_read_its_last_events(long_model):
    async def run(engine, relay):
        async with (
            connected(relay.address, fabric="tcp") as link,
            connected(engine.address) as near,
        ):
            reply = await stall_after_sending(engine, relay, link)
            await until(lambda: near.status().generated_tokens > 0)
            engine.process.terminate()
            await until(lambda: near.problem() and near.status().running == 0)
            await asyncio.sleep(0.2)
            assert reply.tokens == []
            relay.resume()
            assert (await reply).final.reason is End.LENGTH
            assert len(reply.tokens) == BOUNDED.max_tokens

    with Engine(long_model, "--threads", 1) as engine, Relay(engine) as relay:
        asyncio.run(run(engine, relay))
        assert engine.finish() == 0
