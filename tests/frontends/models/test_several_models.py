"""One frontend for a fixed list of real engines, of two models."""

import re
from types import SimpleNamespace

import pytest

from support.clients import Stream, complete, fetch, health, text_of
from support.clusters import Cluster, await_figures, kill
from support.processes import Engine, Frontend, run_hostless, wait_until
from support.scrapes import Scrape, scrape_when

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {
    "/v1/chat/completions": {"messages": HELLO, "max_tokens": 4},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 4},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [100]},
}


def names_of(frontend):
    return [card["id"] for card in fetch(frontend, "/v1/models")[1]["data"]]


@pytest.fixture(scope="module")
def rig(alpha_model, beta_model):
    """`twin` has alpha's weights. Each model has a pool to take, and `alone` has beta alone."""
    with Cluster(alpha_model) as cluster:
        engines = [
            cluster.push(Engine(model, "--threads=1", "--served-model-name", name))
            for model, name in ((beta_model, "beta"), (alpha_model, "alpha"), (alpha_model, "twin"))
        ]
        pools = [cluster.pool() for _ in range(2)]
        beta, alpha, twin = (engine.__enter__() for engine in engines)
        alone = cluster.push(Frontend(beta))
        flags = ["--workers", 2, "--enable-log-requests"]
        frontend = cluster.frontend(engines, *flags, pools=pools, connected=False)
        alone.__enter__()
        yield SimpleNamespace(**locals())


def test_every_name_is_listed_with_its_own_length(rig):
    cards = fetch(rig.frontend, "/v1/models")[1]["data"]
    lengths = [(card["id"], card["max_model_len"]) for card in cards]
    assert lengths == [("alpha", 2**18), ("twin", 2**18), ("beta", 8192)]
    assert fetch(rig.frontend, "/v1/models/beta")[1]["max_model_len"] == 8192
    assert fetch(rig.frontend, "/v1/models/gamma")[0] == 404


@pytest.mark.parametrize("prompt", ["a cab", "a cab " * 1000], ids=["short", "read on a thread"])
def test_a_request_gets_the_weights_and_the_tokenizer_that_it_names(rig, prompt):
    alpha, twin, beta = (
        text_of(rig.frontend, 16, prompt=prompt, model=name) for name in ("alpha", "twin", "beta")
    )
    assert alpha == twin != beta == text_of(rig.alone, 16, prompt=prompt)


def test_tokens_are_looked_up_in_the_named_model(rig):
    ids = fetch(rig.frontend, "/tokenize", {"model": "alpha", "prompt": "a"})[1]["tokens"]
    assert fetch(rig.frontend, "/tokenize", {"model": "beta", "prompt": "b"})[1]["tokens"] == ids
    assert fetch(rig.frontend, "/detokenize", {"model": "beta", "tokens": ids})[1]["prompt"] == "b"


def test_a_grammar_is_compiled_for_each_models_own_tokens(rig):
    for name in ("alpha", "beta") * 2:
        fields = {"model": name, "structured_outputs": {"regex": "a{3}"}, "ignore_eos": False}
        assert complete(rig.frontend, **fields)[1]["choices"][0]["text"] == "aaa"


@pytest.mark.parametrize("path", BODIES)
def test_each_route_needs_a_model_that_is_served(rig, path):
    def error(**fields):
        status, body = fetch(rig.frontend, path, BODIES[path] | fields)
        assert body["error"]["param"] == "model"
        return status, body["error"]["message"].endswith("'alpha', 'twin', 'beta'.")

    status, reply = fetch(rig.frontend, path, BODIES[path] | {"model": "beta"})
    assert (status, reply.get("model", "beta")) == (200, "beta")
    assert error(model="gamma") == (404, True)
    assert error() == error(model=None) == error(model="") == (400, True)
    assert error(model=["beta"]) == (400, False)


def test_metrics_and_the_log_tell_the_models_apart_over_all_workers(rig):
    before = Scrape(rig.frontend.url)
    for name, tokens in (("alpha", 3), ("twin", 4), ("beta", 5), ("beta", 6)):
        text_of(rig.frontend, tokens, model=name)
    for now in (Scrape(rig.frontend.url) for _ in range(2)):
        made = [
            now("generation_tokens_total", model_name=name)
            - before("generation_tokens_total", model_name=name)
            for name in ("alpha", "beta")
        ]
        assert made == [7, 11]
        engines = {s.labels["engine"]: s.labels["model_name"] for s in now.select("engine_info")}
        assert engines == {"0": "beta", "1": "alpha", "2": "alpha"}
        series = [(sample.name, *sample.labels.items()) for sample in now.samples]
        for listed in (series, re.findall("# TYPE .*", now.text)):
            assert len(set(listed)) == len(listed)
    wait_until(lambda: re.search('model="beta" .* completion_tokens=6', rig.frontend.output()))


def test_top_says_which_model_an_engine_has(rig):
    shown = run_hostless("top", rig.frontend.url, "--once", "--interval", 0.05).stdout
    assert re.search(rf"0 +beta +{rig.beta.address} +up", shown)
    assert re.search(rf"2 +alpha +{rig.twin.address} +up", shown)


def test_each_model_gets_a_pool_and_a_later_frontend_finds_out_which(rig):
    def shared_out(now):
        return sorted(now["kv_sources", pool] or 0 for pool in rig.pools) == [1, 2]

    await_figures(rig.frontend, shared_out, "a pool for each model")
    # Left to itself it would choose the other way round, since "a" comes before "alpha".
    (first,) = rig.cluster.engines(["--served-model-name", "a"], model=rig.beta_model)
    engines = [first, rig.alpha, rig.twin]
    later = rig.cluster.frontend(engines, pools=rig.pools, connected=False)
    await_figures(later, lambda now: all(now["node_up", p] for p in rig.pools), "both pools")
    assert "differs" not in rig.frontend.output() + later.output()


def test_the_frontends_own_name_makes_all_engines_one_model(rig):
    flags = ["--served-model-name", "one", "uno"]
    with Frontend(f"{rig.beta.address},{rig.alpha.address},{rig.twin.address}", *flags) as frontend:
        assert names_of(frontend) == ["one", "uno"]
        assert text_of(frontend) == text_of(rig.frontend, model="alpha")
        wait_until(lambda: "(8192, not 262144)" in frontend.output(), "the refusal")


def test_a_model_that_is_down_is_503_and_a_shutdown_waits_for_the_other(rig):
    """The last test of the rig."""
    kill(rig.beta)
    scrape_when(rig.frontend.url, lambda now: not now("node_up", node=rig.beta.address))
    assert complete(rig.frontend, model="beta")[0] == 503
    assert (health(rig.frontend), names_of(rig.frontend)) == (200, ["alpha", "twin", "beta"])
    with Stream(rig.frontend, model="alpha"):
        rig.frontend.process.terminate()
        wait_until(lambda: health(rig.frontend) == 503)
        assert complete(rig.frontend, model="alpha")[1]["error"]["code"] == "draining"
        assert Scrape(rig.frontend.url)("num_requests_running", model_name="alpha") == 1
    assert rig.frontend.finish() == 0
