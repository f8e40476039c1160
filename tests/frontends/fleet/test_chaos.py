"""Nodes die, freeze and come back at random under load. No answer is wrong, no block leaks."""

import os
import random
from contextlib import ExitStack, suppress

import psutil
import pytest

from support.clusters import Asking, Figures, ask, await_all_free, await_connections, prompt_of
from support.processes import gone, wait_until

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("HOSTLESS_CHAOS_SEED", 1))
ROUNDS = int(os.environ.get("HOSTLESS_CHAOS_ROUNDS", 8))
MOST_EXTRA_ROUNDS = 20
REPLY = 150
ROLES = ["prefill", "decode", "both", "pool"]


class Chaos:
    def __init__(self, cluster, disk):
        self._cluster, self._disk = cluster, disk
        self.nodes = dict(zip(ROLES, cluster.engines(*map(self._flags, ROLES[:3])), strict=False))
        self.nodes["pool"] = cluster.pool(*self._flags("pool"))
        self.harmed = {}  # for a role, the process that is stopped, or None if one was killed

    @property
    def engines(self):
        return [self.nodes[role] for role in ROLES[:3]]

    def harm(self, role, chance):
        process = chance.choice(self.nodes[role].tree)  # a host or a device
        stops = chance.random() < 0.4
        print("stopping" if stops else "killing", role, process)
        process.suspend() if stops else process.kill()
        self.harmed[role] = process if stops else None

    def mend(self, role):
        node = self.nodes[role]
        if stopped := self.harmed.pop(role):
            with suppress(psutil.NoSuchProcess):
                stopped.resume()
            return
        wait_until(lambda: all(map(gone, node.tree)), "a killed node to be gone")
        flags = [*self._flags(role), "--listen", node.address]
        cluster = self._cluster
        self.nodes[role] = cluster.pool(*flags) if role == "pool" else cluster.engines(flags)[0]
        assert "Traceback" not in node.output()

    def _flags(self, role):
        if role == "pool":
            return ["--memory", "1MiB", "--disk", self._disk, "--disk-size", "16MiB"]
        # A cache so small that blocks are evicted while others read them.
        return ["--role", role, "--kv-cache-tokens", 4096, "--pull-timeout", 1]


def test_every_answer_is_right_or_cleanly_failed(cluster, served_whole, tmp_path):
    chance = random.Random(SEED)
    prompts = [[*prompt_of(size, n % 4), 9 + n] for n, size in enumerate([40, 330, 500, 700] * 2)]
    prompts += [prompt_of(600, seed) for seed in range(4, 10)]
    right = [served_whole(prompt, REPLY) for prompt in prompts]
    chaos = Chaos(cluster, tmp_path)
    frontend = cluster.frontend(chaos.engines, "--device-timeout", 2, pools=[chaos.nodes["pool"]])
    answered = pulled = 0

    for turn in range(ROUNDS + MOST_EXTRA_ROUNDS):
        picks = chance.choices(range(len(prompts)), k=6)
        with ExitStack() as stack:
            askings = [stack.enter_context(Asking(frontend, prompts[n], REPLY)) for n in picks]
            askings[0].read(chance.choice([0, 1, 20]))
            chaos.harm(chance.choice([role for role in ROLES if role not in chaos.harmed]), chance)
            askings.pop().close()  # a client leaves
            for pick, asking in zip(picks, askings, strict=False):
                answer = asking.read()
                assert answer.tokens == right[pick][: len(answer.tokens)]
                if answer.error:
                    assert answer.status in (200, 503)
                    assert answer.finish_reason is None
                else:
                    assert (len(answer.tokens), answer.finish_reason) == (REPLY, "length")
                    answered += 1
        figures = Figures(frontend)
        pulled += sum(figures["kv_pulled_blocks_total", engine] or 0 for engine in chaos.engines)
        for role in list(chaos.harmed):
            if len(chaos.harmed) > 1 or chance.random() < 0.6:
                chaos.mend(role)
        if turn + 1 >= ROUNDS and pulled and figures["failovers_total"]:
            break
    else:
        pytest.fail("there was no failover, or no pull")

    assert answered >= 3 * ROUNDS
    for role in list(chaos.harmed):
        chaos.mend(role)
    await_connections(frontend, chaos.engines, [chaos.nodes["pool"]])
    assert [ask(frontend, prompt, REPLY).tokens for prompt in prompts[:4]] == right[:4]
    await_all_free(frontend, chaos.engines)
    assert "Traceback" not in frontend.output()
