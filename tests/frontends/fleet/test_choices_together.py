import json
from urllib.request import urlopen

import pytest

from hostless.ringbuf.records import BLOCK_TOKENS
from support.clusters import Figures, await_all_free, prompt_of

pytestmark = pytest.mark.slow


def test_the_choices_of_a_prompt_share_one_engine_which_computes_it_once(cluster):
    engines = cluster.engines([], [])
    frontend = cluster.frontend(engines, "--routing", "round-robin")
    prompt, n = prompt_of(20 * BLOCK_TOKENS + 1, seed=1), 6
    before = Figures(frontend)
    body = {"prompt": prompt, "n": n, "max_tokens": 1}
    with urlopen(f"{frontend.url}/v1/completions", json.dumps(body).encode(), 60) as response:
        assert len(json.load(response)["choices"]) == n
    await_all_free(frontend, engines)
    work = sorted(Figures(frontend).work_since(before, engine) for engine in engines)
    assert work == [(0, 0), (len(prompt) + n - 1, 0)]
