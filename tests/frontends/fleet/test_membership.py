"""Which engines a frontend serves with, and which of them gets a request."""

from contextlib import ExitStack

import pytest

from hostless.cli.parser import parse
from hostless.frontends.fleet.limits import FleetLimits, context_to_fill
from hostless.nic.engine_info import Limits
from support.clients import ENDLESS, fetch, health
from support.clusters import (
    Asking,
    Figures,
    ask,
    await_connections,
    await_figures,
    kill,
    prompt_of,
)
from support.processes import Frontend, free_port, run_hostless, wait_until


def test_addresses_may_be_repeated_or_joined_by_commas():
    args = parse(["frontend", "--engine", "a:1, b:2,", "--engine=3", "--pool", "[::1]:4,c:5"])
    assert [*map(str, args.engine)] == ["a:1", "b:2", "127.0.0.1:3"]
    assert [*map(str, args.pool)] == ["[::1]:4", "c:5"]


@pytest.mark.parametrize("text", ["", ",", "a:1,b", "a:1,b:0"])
def test_a_bad_address_in_a_list_is_refused(text, capsys):
    with pytest.raises(SystemExit):
        parse(["frontend", "--engine", text])
    assert "argument --engine" in capsys.readouterr().err


@pytest.mark.parametrize(("prompt", "context"), [(50, 100), (51, 400), (399, 400), (400, 900)])
def test_a_reply_of_no_stated_length_is_not_tied_to_the_roomiest_engine(prompt, context):
    small, medium, prefill = (
        Limits(vocab_size=9, max_model_len=n, kv_cache_tokens=1000) for n in (100, 400, 900)
    )
    limits = FleetLimits.of([small, prefill, medium], answering=[medium, small])
    assert context_to_fill(limits, prompt) == context


@pytest.mark.slow
def test_with_no_engine_at_all_the_error_names_each_address():
    first, second = (f"127.0.0.1:{free_port()}" for _ in range(2))
    flags = ["--engine", f"{first},{second},{first}", "--port", 0, "--connect-timeout", 0.1]
    result = run_hostless("frontend", *flags)
    assert result.returncode == 1
    assert f"No engine answered at {first} or {second} within 0.1 s" in result.stderr


@pytest.mark.slow
def test_nodes_start_in_any_order_and_a_request_goes_only_where_it_fits(cluster):
    small, large, pool_address = (f"127.0.0.1:{free_port()}" for _ in range(3))
    frontend = cluster.push(Frontend(f"{large},{small}", "--pool", pool_address))
    (small,) = cluster.engines(["--listen", small, "--max-model-len", 100])
    frontend.__enter__()
    assert ask(frontend, prompt_of(20, 1)).engine == small.address
    with Asking(frontend, prompt_of(200, 1)) as asking:
        assert asking.read().status == 400

    pool = cluster.pool("--listen", pool_address)
    (large,) = cluster.engines(["--listen", large])
    await_connections(frontend, [small, large], [pool])
    assert {ask(frontend, prompt_of(200, seed)).engine for seed in range(4)} == {large.address}
    chat = {"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True}
    assert fetch(frontend, "/v1/chat/completions", chat)[1]["usage"]["total_tokens"] == 100

    kill(large)
    await_figures(frontend, lambda now: not now["node_up", large], "the loss")
    assert health(frontend) == 200
    with Asking(frontend, prompt_of(200, 1)) as asking:
        assert asking.read().status == 503
    assert f"{large.address}: The engine has stopped." in asking.answer.error
    assert f"{small.address}: It has room for 100 tokens, not 208." in asking.answer.error


@pytest.fixture(scope="module")
def pair(module_cluster):
    return module_cluster.engines(*[["--shutdown-timeout", 0]] * 2)


@pytest.mark.slow
def test_cache_aware_routing_goes_where_the_prefix_is(module_cluster, pair):
    frontend = module_cluster.frontend(pair)
    for seed, holder in enumerate(pair):
        ask(module_cluster.frontend([holder]), prompt_of(1500, seed))
        before = Figures(frontend)
        assert {ask(frontend, prompt_of(1500, seed)).engine for _ in range(3)} == {holder.address}
        assert [Figures(frontend).work_since(before, engine)[1] for engine in pair] == [0, 0]


@pytest.mark.slow
def test_round_robin_takes_turns_and_counts_a_repeated_address_once(module_cluster, pair):
    flags = ["--engine", pair[0].address, "--routing", "round-robin"]
    frontend = module_cluster.frontend(pair, *flags)
    engines = [ask(frontend, prompt_of(20, 3)).engine for _ in range(6)]
    assert engines == engines[:2] * 3
    assert set(engines) == {engine.address for engine in pair}


@pytest.mark.slow
def test_least_loaded_routing_avoids_a_busy_engine(module_cluster, pair):
    frontend = module_cluster.frontend(pair, "--routing", "least-loaded")
    with Asking(frontend, prompt_of(20, 4), ENDLESS // 4, logprobs=0) as busy:
        busy.read(1)
        for _ in range(4):
            Figures(frontend)  # a scrape reads every status page anew
            assert ask(frontend, prompt_of(20, 4)).engine != busy.answer.engine


@pytest.mark.slow
def test_an_engine_of_another_model_is_refused_by_field_and_the_others_serve(
    cluster, pair, tiny_model
):
    (stray,) = cluster.engines("both", model=tiny_model)
    with ExitStack() as stack:
        flags = ["--routing", "round-robin"]
        frontend = cluster.frontend([stray, *pair], *flags, connected=False)
        wait_until(lambda: "(2048, not 262144)" in frontend.output(), "the refusal")
        assert stray.address not in {ask(frontend, prompt_of(20, 5)).engine for _ in range(4)}
        assert Figures(frontend)["node_up", stray] == 0

        # The last test of the pair: a draining engine hands its stream over.
        asking = stack.enter_context(Asking(frontend, prompt_of(20, 5), ENDLESS // 4))
        first, second = sorted(pair, key=lambda engine: engine.address != asking.read(1).engine)
        first.process.terminate()
        await_figures(frontend, lambda now: now["failovers_total"] == 1, "the failover")
        kill(second)
        assert "(2048, not 262144)" in asking.read().error
        status, body = fetch(frontend, "/health")
        assert status == 503
        assert all(engine.address in body["error"]["message"] for engine in (stray, *pair))
