"""`hostless drain`, on real engines."""

import asyncio
import re

import pytest

from hostless.cli.main import main
from hostless.errors import HostlessError
from hostless.nic import handshake
from hostless.nic.address import Address
from hostless.nic.cluster_key import ClusterKey
from hostless.nic.draining import drain
from support.clients import write_long_model
from support.clusters import Asking, Cluster, await_figures, prompt_of
from support.links import KEY, PATIENCE
from support.processes import frozen, run_hostless


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(write_long_model(tmp_path_factory.mktemp("model"))) as cluster:
        yield cluster


class Choices(Asking):
    """Two, seeded, under a constraint that keeps them going."""

    def __init__(self, frontend):
        constraint = {"structured_outputs": {"regex": "[a-z]{50000}"}, "ignore_eos": False}
        super().__init__(frontend, prompt_of(20, 1), 50_000, n=2, **constraint)
        self.tokens = [], []

    def read_each(self, count):
        while min(map(len, self.tokens)) < count:
            heard = len(self.answer.tokens)
            assert len(self.read(heard + 1).tokens) > heard, self.answer
        return [tokens[:count] for tokens in self.tokens]

    def _take(self, event):
        for choice in event.get("choices", []):
            heard = len(self.answer.tokens)
            super()._take({**event, "choices": [choice]})
            self.tokens[choice["index"]].extend(self.answer.tokens[heard:])


def refusal(node, key=KEY, timeout=PATIENCE):
    async def run():
        return [report async for report in drain(Address.parse(node.address), key, timeout)]

    with pytest.raises(HostlessError) as raised:
        asyncio.run(run())
    return str(raised.value)


def test_a_file_without_a_role_is_refused(capsys, monkeypatch):
    monkeypatch.setattr("hostless.cli.log_format.to_stderr", lambda: None)
    assert main(["drain", "cluster.toml"]) == 1
    assert "or a cluster file and then a role" in capsys.readouterr().err


@pytest.mark.slow
def test_choices_go_on_elsewhere_and_the_last_engine_keeps_its_own(cluster):
    engines = cluster.engines(*[["--shutdown-timeout", 0]] * 2)
    frontend = cluster.frontend(engines)
    with Choices(frontend) as asking:
        asking.read_each(1)
        first, last = sorted(engines, key=lambda engine: engine.address != asking.answer.engine)
        drained = run_hostless("drain", first.address)
        assert (drained.returncode, first.finish()) == (0, 0), drained.stderr
        assert drained.stdout.startswith("Draining: ")
        assert drained.stdout.endswith(f"The engine at {first.address} has left.\n")
        figures = await_figures(frontend, lambda now: now["failovers_total"] == 2, "the moves")
        label = str(engines.index(first))
        past_the_move = int(figures["generation_tokens_total", label, "tiny"]) // 2 + 100
        with Choices(frontend) as unmoved:
            assert asking.read_each(past_the_move) == unmoved.read_each(past_the_move)

        assert re.search(
            r"has not left after 1\.5 s, with [12] running", refusal(last, timeout=1.5)
        )
        assert last.process.poll() is None
        last.process.terminate()
        assert last.finish() == 0


@pytest.mark.slow
def test_nothing_is_drained_with_another_key_by_an_older_release_or_after_giving_up(
    cluster, monkeypatch
):
    (engine,) = cluster.engines("both")
    assert "it is a pool, which has no requests" in refusal(cluster.pool())
    assert "has another cluster key" in refusal(engine, ClusterKey.random())
    with frozen(engine.host):
        assert "so nothing was drained" in refusal(engine, timeout=0.3)
    encode = handshake.encode_hello  # an older engine skips the field that it does not know
    with monkeypatch.context() as patch:
        patch.setattr(handshake, "encode_hello", lambda key, **_: encode(key))
        assert "a release without `hostless drain`" in refusal(engine)
    assert not engine.status().draining
