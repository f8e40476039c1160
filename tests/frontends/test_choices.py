"""Several choices in one request: `n`, and lists of prompts."""

import threading
from itertools import pairwise

import pytest

from hostless.frontends import jobs
from hostless.frontends.run import Run
from hostless.nic.ticket import QueueFull
from hostless.ringbuf.records import End, Final

USAGE = {"stream": True, "stream_options": {"include_usage": True}}


def texts(answer):
    assert [choice["index"] for choice in answer.json["choices"]] == list(
        range(len(answer.json["choices"]))
    )
    return [
        c["message"]["content"] if "message" in c else c["text"] for c in answer.json["choices"]
    ]


@pytest.mark.parametrize("route", ["chat", "complete"])
def test_choices_share_a_seed_and_their_prompt_counts_once(server, route):
    server.say_in_turn(["a</s>"], ["bbbb"], ["c.c"])
    answer = getattr(server, route)(n=3, best_of=3, max_tokens=3, stop=".")
    assert texts(answer) == ["a", "bbb", "c"]
    assert [c["finish_reason"] for c in answer.json["choices"]] == ["stop", "length", "stop"]
    requests = server.fleet.requests
    assert [request.sampling.choice for request in requests] == [0, 1, 2]
    assert len({request.sampling.seed for request in requests}) == 1
    usage = answer.json["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(requests[0].prompt), 7)


def test_the_other_choices_wait_for_the_first_to_compute_the_prompt(server, eventually):
    computed, rest = threading.Event(), threading.Event()
    server.say(computed, "a", rest, "</s>")
    asking = server.send("POST", "/v1/completions", {"prompt": "Hi", "n": 3})
    eventually(lambda: server.fleet.open)
    assert server.request("GET", "/health").status == 200
    assert len(server.fleet.requests) == 1
    computed.set()
    eventually(lambda: len(server.fleet.open) == 3)
    rest.set()
    assert texts(server.answer(asking)) == ["a"] * 3


def test_choices_are_ordered_by_prompt_whatever_its_form(server):
    server.say_in_turn(["0</s>"], ["1</s>"])
    answer = server.complete(prompt=["a", server.ids("bc")], n=2, echo=True)
    assert texts(answer) == ["a0", "a1", "bc0", "bc1"]
    assert answer.json["usage"]["prompt_tokens"] == 4


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_each_choice_has_its_prompts_scores_but_one_computes_them(server, max_tokens):
    prompts = [server.ids("abc"), server.ids("de")]
    answer = server.complete(prompt=prompts, n=2, echo=True, logprobs=1, max_tokens=max_tokens)
    for choice, prompt in zip(answer.json["choices"], ["abc", "abc", "de", "de"], strict=True):
        assert choice["logprobs"]["tokens"] == [*prompt, *"H" * max_tokens]
        scores = choice["logprobs"]["token_logprobs"]
        assert scores == [None] + [-0.5] * (len(prompt) - 1 + max_tokens)
    assert sum(request.score_prompt for request in server.fleet.requests) == 2


def test_one_failure_fails_the_reply_and_cancels_the_rest(server, eventually):
    server.say_in_turn(["a"], ["b", Final(End.LINK_LOST, detail="gone")], ["c"])
    assert server.chat(n=3).error(503)["message"] == "gone"
    stream = server.chat(n=3, **USAGE)
    assert stream.events[-1]["error"]["message"] == "gone"
    assert not any(choice["finish_reason"] for choice in stream.choices)
    eventually(lambda: not server.fleet.open)


def test_an_engine_that_refuses_a_later_choice_fails_the_reply(server, eventually):
    gate = threading.Event()
    server.say(gate, "a")
    asking = server.send("POST", "/v1/completions", {"prompt": "Hi", "n": 2})
    eventually(lambda: server.fleet.open)
    server.fleet.refusal = QueueFull("full")
    gate.set()
    server.answer(asking).error(429)
    eventually(lambda: not server.fleet.open)


@pytest.mark.parametrize("ending", ["leaves", "fails", "ends", "has no token"])
def test_however_a_request_ends_its_choices_leave_the_queue(start_server, eventually, ending):
    server = start_server(max_queued_requests=4)
    body = {"prompt": ["a", "b"], "n": 2, "max_tokens": 0 if ending == "has no token" else 9}
    server.say(*{"leaves": [], "fails": [Final(End.INVALID)]}.get(ending, ["a</s>"]))
    asking = server.send("POST", "/v1/completions", body)
    if ending == "leaves":
        eventually(lambda: len(server.fleet.open) == 2)
        server.complete().error(429)
        asking.close()
    else:
        server.answer(asking)
    eventually(lambda: not server.fleet.open)
    server.say()
    waiting = server.send("POST", "/v1/completions", body | {"max_tokens": 9})
    eventually(lambda: len(server.fleet.open) == 2)
    server.complete().error(429)
    waiting.close()


def test_the_most_choices_start_in_turns_and_all_are_streamed(server, monkeypatch):
    submitted, start_some = [0], Run._start_some

    def counting(run):
        start_some(run)
        submitted.append(len(server.fleet.requests))

    monkeypatch.setattr(Run, "_start_some", counting)
    server.say("a</s>")
    stream = server.complete(prompt=["p"] * (jobs.MAX_CHOICES // 128), n=128, **USAGE)
    for key in ("text", "finish_reason"):
        indexes = sorted(choice["index"] for choice in stream.choices if choice[key])
        assert indexes == list(range(jobs.MAX_CHOICES))
    assert max(after - before for before, after in pairwise(submitted)) <= 32


def test_the_prompts_of_all_choices_are_bounded_together(server, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_PROMPT_TOKENS", 100)
    assert server.complete(prompt=[[1] * 25] * 2, n=2).status == 200
    assert "100 tokens" in server.complete(prompt=[[1] * 26] * 2, n=2).error(400)["message"]
    assert server.chat(n=10).error(400)["param"] == "messages"
