import pytest

from support.clients import fetch, health
from support.processes import Engine, Frontend, wait_until

pytestmark = pytest.mark.slow


def test_a_frontend_follows_the_limits_of_an_engine_that_came_back(tiny_model):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True}

    def tokens_in_a_full_reply(frontend):
        status, reply = fetch(frontend, "/v1/chat/completions", chat)
        assert status == 200, reply
        return reply["usage"]["total_tokens"]

    with Engine(tiny_model, "--max-model-len", 100) as engine, Frontend(engine) as frontend:
        assert tokens_in_a_full_reply(frontend) == 100
        engine.process.terminate()
        engine.finish()
        for limit in (60, 150):
            wait_until(lambda: health(frontend) == 503)
            with Engine(tiny_model, "--max-model-len", limit, "--listen", engine.address):
                wait_until(lambda: health(frontend) == 200)
                assert tokens_in_a_full_reply(frontend) == limit
