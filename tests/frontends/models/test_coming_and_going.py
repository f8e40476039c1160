"""Models of real engines that appear, vanish and change while a frontend serves."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from hostless.errors import HostlessError
from hostless.frontends.api_error import ApiError
from hostless.frontends.membership import Node
from hostless.frontends.models import catalog as catalog_module
from hostless.frontends.models import usher
from hostless.frontends.plan import Plan
from hostless.frontends.settings import ServerSettings
from hostless.nic.address import Address
from hostless.nic.fabric_options import FabricOptions
from support.clients import ENDLESS, complete, fetch, text_of
from support.clusters import kill
from support.etcd import Etcd, need_etcd
from support.links import KEY
from support.processes import PATIENCE, HasUrl, free_port, wait_until
from support.scrapes import Scrape

pytestmark = pytest.mark.slow


class Registry:
    """A membership that the test writes."""

    def __init__(self):
        self._changes = asyncio.Queue()

    def list(self, *engines):
        nodes = frozenset(Node(Address.parse(engine.address), "engine") for engine in engines)
        self._changes.put_nowait(nodes)

    def fail(self, error):
        self._changes.put_nowait(error)

    async def watch(self):
        while isinstance(change := await self._changes.get(), frozenset):
            yield change
        raise change


@asynccontextmanager
async def following(registry, connect_timeout=PATIENCE, **settings):
    plan = Plan(
        engines=[],
        membership=registry,
        key=KEY,
        fabric=FabricOptions(),
        connect_timeout=connect_timeout,
        device_timeout=PATIENCE,
        settings=ServerSettings(**settings),
        tls=None,
    )
    async with plan.open_catalog() as catalog:
        yield catalog
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def status_of(catalog, name):
    try:
        catalog.find(name)
    except ApiError as error:
        return error.status
    return 200


async def start(catalog, name, **fields):
    service = catalog.find(name).service
    body = {"prompt": "Hi", "max_tokens": 4, "ignore_eos": True, **fields}
    return service.start(await service.completion(body))


def named(name):
    return ["--served-model-name", name, "--shutdown-timeout", 0]


@pytest.mark.parametrize(
    ("error", "message"),
    [(None, "No engine registered within 0.2 s"), (HostlessError("Wrong password."), "password")],
)
def test_with_no_engine_the_wait_ends_with_the_cause(error, message):
    async def main():
        registry = Registry()
        registry.fail(error) if error else registry.list()
        async with following(registry, PATIENCE if error else 0.2):
            pass

    with pytest.raises(HostlessError, match=message):
        asyncio.run(main())


def test_models_appear_and_vanish_around_a_running_stream(
    cluster, beta_model, tuned_model, monkeypatch, caplog
):
    (alpha,) = cluster.engines(named("alpha"))
    (beta,) = cluster.engines(named("beta"), model=beta_model)
    (gamma,) = cluster.engines(named("gamma"), model=tuned_model)
    monkeypatch.setattr(usher, "MOST_MODELS", 2)

    async def main():
        registry = Registry()
        registry.list()
        asyncio.get_running_loop().call_later(0.1, registry.list, alpha)
        async with following(registry, max_queued_requests=1) as catalog:
            stream = await start(catalog, None, max_tokens=ENDLESS // 4, stream=True)
            await stream.begun()
            registry.list(alpha, beta)
            await until(lambda: "beta" in catalog.by_name)

            service = catalog.find("beta").service
            job = await service.completion({"prompt": "Hi"})
            with await start(catalog, "alpha"), pytest.raises(ApiError, match="queue is full"):
                service.start(job)

            registry.fail(HostlessError("The registry is down."))
            registry.list(alpha, gamma)  # beta's status page is alive, so it stays
            await until(lambda: "at most 2 models" in caplog.text)
            assert list(catalog.by_name) == ["alpha", "beta"]
            kill(beta)
            await until(lambda: "gamma" in catalog.by_name and not catalog.retiring)
            assert [status_of(catalog, name) for name in ("beta", "delta")] == [503, 404]

            later = time.monotonic() + catalog_module.ABSENCE_SECONDS + 1
            monkeypatch.setattr(catalog_module, "time", SimpleNamespace(monotonic=lambda: later))
            assert status_of(catalog, "beta") == 404
            assert stream.error is None
            kill(gamma)
            registry.list(alpha)
            await until(lambda: "gamma" not in catalog.by_name)

            kill(alpha)  # the last model stays
            registry.list()
            await until(lambda: not catalog.models[0].fleet.engines)
            with pytest.raises(ApiError) as refusal:
                await start(catalog, "alpha")
            assert refusal.value.status == 503

    asyncio.run(main())


def test_new_weights_take_a_name_as_soon_as_its_last_engine_has_left(
    cluster, tuned_model, monkeypatch
):
    (old,) = cluster.engines(named("m"))
    (new,) = cluster.engines(named("m"), model=tuned_model)
    monkeypatch.setattr(usher, "SUCCESSION_SECONDS", 10 * PATIENCE)

    async def main():
        registry = Registry()
        registry.list(old)
        async with following(registry) as catalog:
            before = catalog.find("m")
            registry.list(old, new)
            await until(lambda: len(before.fleet.engines) == 2)
            kill(old)
            await until(lambda: "differs" in (catalog.problem() or ""))
            await asyncio.sleep(1)  # for a wrong succession to show
            assert catalog.models == [before]

            registry.list(new)
            await until(lambda: not catalog.problem())
            assert catalog.find("m").jobs.vocabulary is before.jobs.vocabulary
            with await start(catalog, "m") as run:
                await run.begun()
                assert (str(run.engine), run.completion_tokens) == (new.address, 4)

    asyncio.run(main())


def test_a_fixed_list_is_upgraded_one_engine_at_a_time(cluster, beta_model):
    first, second = (["--listen", f"127.0.0.1:{free_port()}"] for _ in range(2))
    engines = cluster.engines(first, second)
    frontend = cluster.frontend(engines, connected=False)
    old_text = text_of(frontend)

    kill(engines[0])
    cluster.engines(first, model=beta_model)
    wait_until(lambda: "(8192, not 262144)" in frontend.output(), "the refusal")
    assert text_of(frontend) == old_text

    kill(engines[1])
    wait_until(lambda: complete(frontend)[0] == 200, "the new weights")
    assert text_of(frontend, model="tiny") != old_text

    # And an address may come back with a model of another name.
    cluster.engines([*second, *named("old")])
    wait_until(lambda: len(fetch(frontend, "/v1/models")[1]["data"]) == 2, "the second model")
    assert text_of(frontend, model="old") == old_text
    engines = Scrape(frontend.url).select("engine_info")
    assert sorted((s.labels["engine"], s.labels["model_name"]) for s in engines) == [
        ("0", "tiny"),
        ("1", "old"),
    ]


def test_every_worker_follows_the_models_in_etcd(cluster, beta_model):
    need_etcd()
    etcd = ["--etcd", cluster.enter_context(Etcd()).url]
    frontend = cluster.push(HasUrl("frontend", *etcd, "--port", 0, "--workers", 2))
    (alpha,) = cluster.engines([*etcd, *named("alpha")])
    frontend.__enter__()
    (beta,) = cluster.engines([*etcd, *named("beta")], model=beta_model)

    def both_workers_answer(status, **fields):
        wait_until(lambda: [complete(frontend, **fields)[0] for _ in range(2)] == [status] * 2)

    both_workers_answer(200, model="beta")
    labels = {"model_name": "beta", "engine": beta.address}
    assert Scrape(frontend.url)("generation_tokens_total", **labels) >= 16

    alpha.process.terminate()
    both_workers_answer(200)  # with one model left, a request needs no name
    both_workers_answer(503, model="alpha")
    assert Scrape(frontend.url)("generation_tokens_total", model_name="alpha") is None
    assert "Traceback" not in frontend.output()
