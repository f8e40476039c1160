"""However a prompt's blocks reach an engine, they are not computed again and change no bit."""

from types import SimpleNamespace

import pytest

from support.clients import ENDLESS
from support.clusters import (
    Asking,
    Figures,
    ask,
    await_all_free,
    await_connections,
    await_figures,
    kill,
    prompt_of,
)
from support.processes import frozen

pytestmark = pytest.mark.slow

BLOCKS = 40
PULLED = 16 * BLOCKS
TAIL = 5
REPLY = 8
OWN_WORK = TAIL + REPLY - 1  # of an engine that pulls all that it can


def long_prompt(seed):
    return prompt_of(PULLED + TAIL, seed)


@pytest.fixture(scope="module")
def nodes(module_cluster):
    prefill, *decodes = engines = module_cluster.engines("prefill", "decode", "decode")
    frontend = module_cluster.frontend(engines)
    by_address = {engine.address: engine for engine in engines}
    return SimpleNamespace(**locals())


def test_a_disaggregated_prompt_is_computed_once(nodes, served_whole):
    before = Figures(nodes.frontend)
    answer = ask(nodes.frontend, long_prompt(1))
    after = Figures(nodes.frontend)
    assert answer.tokens == served_whole(long_prompt(1))
    assert answer.engine != nodes.prefill.address
    assert answer.cached_tokens == PULLED
    assert after.work_since(before, answer.engine) == (OWN_WORK, BLOCKS)
    assert PULLED <= after.work_since(before, nodes.prefill)[0] <= PULLED + TAIL
    assert after["disaggregated_requests_total"] == before["disaggregated_requests_total"] + 1
    assert after["kv_pulled_bytes_total", answer.engine] > 0
    await_all_free(nodes.frontend, nodes.engines)


def test_short_prompts_later_turns_and_scored_prompts_skip_the_prefill_engine(nodes, served_whole):
    ask(nodes.frontend, long_prompt(2))
    await_all_free(nodes.frontend, nodes.engines)
    before = Figures(nodes.frontend)
    later_turn = long_prompt(2) + prompt_of(40, 3)
    answer = ask(nodes.frontend, later_turn)
    assert (answer.tokens, answer.cached_tokens) == (served_whole(later_turn), PULLED)
    assert ask(nodes.frontend, prompt_of(100, 4)).engine != nodes.prefill.address
    with Asking(nodes.frontend, long_prompt(5), 0, echo=True) as scoring:
        assert len(scoring.read().tokens) == PULLED + TAIL
    after = Figures(nodes.frontend)
    assert after.work_since(before, nodes.prefill) == (0, 0)
    assert after["disaggregated_requests_total"] == before["disaggregated_requests_total"]


def test_a_prefix_that_a_peer_holds_is_pulled(nodes, module_cluster, served_whole):
    frontend = module_cluster.frontend(nodes.decodes, "--routing", "round-robin")
    first = ask(frontend, long_prompt(6))
    before = Figures(frontend)
    second = ask(frontend, long_prompt(6))
    assert first.engine != second.engine
    assert first.tokens == second.tokens == served_whole(long_prompt(6))
    assert (first.cached_tokens, second.cached_tokens) == (0, PULLED)
    assert Figures(frontend).work_since(before, second.engine) == (OWN_WORK, BLOCKS)


def test_a_prefix_comes_from_the_pool_and_from_its_disk_after_a_kill(
    cluster, served_whole, tmp_path
):
    flags = ["--memory", "512KiB", "--disk", tmp_path, "--disk-size", "64MiB"]
    pool = cluster.pool(*flags)
    writer, reader = cluster.engines("both", "both")
    frontend = cluster.frontend([writer, reader], "--routing", "round-robin", pools=[pool])
    alone = cluster.frontend([writer])
    # The pool's memory holds three of these, so the first is on disk once it has them all.
    for count, seed in enumerate([8, 10, 11, 12, 7], start=1):
        ask(alone, long_prompt(seed))
        await_figures(
            frontend, lambda now, n=count: now["node_cached_blocks", pool] >= n * BLOCKS, "copies"
        )
    kill(writer)

    def check(seed):
        before = await_figures(frontend, lambda now: not now["node_up", writer], "the loss")
        answer = ask(frontend, long_prompt(seed))
        assert (answer.tokens, answer.cached_tokens) == (served_whole(long_prompt(seed)), PULLED)
        assert Figures(frontend).work_since(before, reader) == (OWN_WORK, BLOCKS)

    check(7)
    kill(pool)
    await_figures(frontend, lambda now: not now["node_up", pool], "the loss of the pool")
    await_figures(frontend, lambda now: now["kv_sources", reader] == 0, "the mover to notice")
    pool = cluster.pool(*flags, "--listen", pool.address)
    await_connections(frontend, [reader], [pool])
    check(8)


def test_a_stream_outlives_its_engines_and_then_says_why_none_is_left(nodes, served_whole):
    """The last test of these nodes, as it kills them."""
    frontend, prompt = nodes.frontend, long_prompt(9)
    before = Figures(frontend)
    with Asking(frontend, prompt, ENDLESS // 4) as asking:
        victim = nodes.by_address[asking.read(1).engine]
        (heir,) = set(nodes.decodes) - {victim}
        heir_before = heir.status()
        with frozen(victim.device):
            most_generated = int(Figures(frontend).work_since(before, victim)[0])
            kill(victim)
        tokens = list(asking.read(most_generated + 32).tokens)

        with frozen(heir.device):
            after = Figures(frontend)
            assert after["failovers_total"] == before["failovers_total"] + 1
            assert after.work_since(before, heir)[1] == BLOCKS
            assert after.work_since(before, nodes.prefill)[0] <= PULLED + TAIL
            status = heir.status()
            recomputed = status.computed_tokens - heir_before.computed_tokens
            recomputed -= status.generated_tokens - heir_before.generated_tokens
            assert recomputed <= TAIL + most_generated
            kill(heir)

        # A prefill engine answers as a last resort.
        await_figures(frontend, lambda now: now["failovers_total"] > after["failovers_total"], "it")
        kill(nodes.prefill)
        answer = asking.read()
    assert tokens == served_whole(prompt, len(tokens))
    assert answer.finish_reason is None
    for engine in nodes.engines:
        assert f"{engine.address}: The engine has stopped." in answer.error
