"""Shares and priorities through a real server with two API keys."""

import pytest

from support.clients import Stream, complete, fetch
from support.processes import Serve
from support.scrapes import scrape_when

pytestmark = pytest.mark.slow

FLOOD, OTHER = "sk-of-the-flood-0123456789", "sk-of-the-other-0123456789"
SEATS, HANDLES, QUEUE = 4, 64, 100


def test_a_flood_that_never_ends_keeps_out_neither_another_key_nor_its_own_urgent_request(
    long_model,
):
    flags = ["--threads", 1, "--max-num-seqs", SEATS, "--max-queued-requests", QUEUE]
    flags += ["--api-key", FLOOD, "--api-key", OTHER, "--kv-cache-tokens", "1M"]
    with Serve(long_model, *flags) as server:
        alone = complete(server, 40, key=OTHER)[1]["choices"]
        flood = Stream(server, key=FLOOD, prompt=["Hi"] * (HANDLES + 10), priority=-5)
        scrape_when(server.url, lambda scrape: scrape("num_requests_running") == SEATS)
        status, reply = complete(server, key=OTHER, max_tokens=40, priority=5)
        assert (status, reply["choices"]) == (200, alone)
        chat = {"input": "Hi", "max_output_tokens": 3, "priority": -6}
        assert fetch(server, "/v1/responses", chat, key=FLOOD)[0] == 200

        # The queue has room for these, but that is kept for the other key.
        status, reply = complete(server, key=FLOOD, prompt=["Hi"] * 20, cache_salt="b")
        assert (status, reply["error"]["code"]) == (429, "queue_full")
        assert complete(server, key=OTHER, prompt=["Hi"] * 20)[0] == 200
        flood.close()
