import asyncio
import json
import subprocess
import sys

import pytest

from hostless.bench.ring_latency.exchange import time_exchange
from hostless.errors import HostlessError
from hostless.ringbuf.records import End, Final
from support.links import PATIENCE, request


@pytest.mark.slow
def test_both_sides_answer_warm_and_after_rest(tmp_path):
    command = [sys.executable, "-P", "-m", "hostless.bench.ring_latency"]
    flags = ["--prompt-tokens", "2048", "--warm", "105", "--idle", "1", "--json", tmp_path / "o"]
    done = subprocess.run(command + flags, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    results = json.loads((tmp_path / "o").read_text())
    taken = [
        (case["state"], len(case["ring_us"]), len(case["zmq_us"])) for case in results["cases"]
    ]
    assert taken == [("warm", 105, 105), ("idle", 1, 1)]
    assert [figure["target_ratio"] for figure in results["figures"]] == [2, None, None, None]
    for figure in results["figures"]:
        assert figure["ratio"] == pytest.approx(figure["peer"][0] / figure["ours"][0])


def test_an_answer_without_a_token_is_no_sample():
    def submit(request, listener):
        listener.on_final(Final(End.LENGTH))

    with pytest.raises(HostlessError, match="one token"):
        asyncio.run(time_exchange(submit, request([1, 2], 1)))
