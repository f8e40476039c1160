"""`LLM` on a real engine."""

import asyncio
import dataclasses
import json
import pickle
import signal
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hostless.frontends import LLM, HostlessError, ToolCall
from hostless.frontends.client import batch
from hostless.frontends.service import Service
from support.processes import PATIENCE, Serve, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
GREEDY = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "parameters": CITY | {"additionalProperties": False}, "strict": True}


@pytest.fixture(scope="module")
def post(tiny_model):
    with Serve(tiny_model, "--threads=1", "--max-model-len=1K") as server:

        def post(path, **body):
            data = json.dumps(body | {"return_token_ids": True}).encode()
            with urllib.request.urlopen(f"{server.url}/v1/{path}", data, PATIENCE) as reply:
                return json.load(reply)

        yield post


def assert_same_usage(result, reply):
    assert result.usage.prompt_tokens == reply["usage"]["prompt_tokens"]
    assert result.usage.completion_tokens == reply["usage"]["completion_tokens"]


def test_generate_equals_the_http_servers_reply(llm, post):
    prompts = ["Hello", "é 日本 and more", [5, 6, 7]]
    fields = {"n": 2, "seed": 7, "max_tokens": 20, "logprobs": 2, "stop": "e", "top_k": 40}
    fields |= {"logit_bias": {70: 3}}
    for prompt, result in zip(prompts, llm.generate(prompts, **fields), strict=True):
        reply = post("completions", prompt=prompt, **fields)
        assert result.prompt == (prompt if isinstance(prompt, str) else None)
        assert result.outputs[0].token_ids != result.outputs[1].token_ids
        assert_same_usage(result, reply)
        for output, choice in zip(result.outputs, reply["choices"], strict=True):
            assert (output.text, output.finish_reason) == (choice["text"], choice["finish_reason"])
            assert list(output.token_ids) == choice["token_ids"]
            assert list(result.prompt_token_ids) == choice["prompt_token_ids"]
            assert [p.logprob for p in output.logprobs] == choice["logprobs"]["token_logprobs"]
            assert [p.token for p in output.logprobs] == choice["logprobs"]["tokens"]


def test_a_scored_prompt_equals_the_http_servers(llm, post):
    fields = {"echo": True, "logprobs": 1, **GREEDY}
    (result,) = llm.generate("Hello there", **fields)
    (choice,) = post("completions", prompt="Hello there", **fields)["choices"]
    first, *rest = result.prompt_logprobs + result.outputs[0].logprobs
    assert [first, *(p.logprob for p in rest)] == choice["logprobs"]["token_logprobs"]
    assert (
        tuple(p.token_id for p in rest) == result.prompt_token_ids[1:] + result.outputs[0].token_ids
    )
    assert result.text == choice["text"]


def test_chat_equals_the_http_servers_reply(llm, post):
    fields = {"seed": 1, "max_tokens": 12, "logprobs": True, "top_logprobs": 3}
    conversations = [HELLO, [{"role": "system", "content": "Be brief."}, *HELLO]]
    for messages, result in zip(conversations, llm.chat(conversations, **fields), strict=True):
        reply = post("chat/completions", messages=messages, **fields)
        (output,), (choice,) = result.outputs, reply["choices"]
        assert result.text == choice["message"]["content"]
        assert_same_usage(result, reply)
        assert [[(t.token, t.logprob) for t in p.top_logprobs] for p in output.logprobs] == [
            [(t["token"], t["logprob"]) for t in p["top_logprobs"]]
            for p in choice["logprobs"]["content"]
        ]


def test_a_tool_call_equals_the_http_servers(llm, post):
    fields = {"tools": [{"type": "function", "function": WEATHER}], "seed": 3, "max_tokens": 200}
    fields |= {"tool_choice": {"type": "function", "function": {"name": "weather"}}}
    ((output,),) = [result.outputs for result in llm.chat(HELLO, **fields)]
    (choice,) = post("chat/completions", messages=HELLO, **fields)["choices"]
    ((call,), (theirs,)) = output.tool_calls, choice["message"]["tool_calls"]
    assert call == ToolCall(id=call.id, **theirs["function"])
    assert json.loads(call.arguments) == {"city": "Oslo"}
    assert output.finish_reason == choice["finish_reason"]


def test_results_are_plain_and_frozen(llm):
    (result,) = llm.generate("Hello", **GREEDY)
    assert pickle.loads(pickle.dumps(result)) == result
    assert json.loads(json.dumps(dataclasses.asdict(result)))["outputs"][0]["logprobs"] is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.outputs[0].text = ""


def test_prompts_may_come_in_any_ordered_container(llm):
    def ids(prompts, **fields):
        return [result.prompt_token_ids for result in llm.generate(prompts, **fields)]

    assert ids([]) == llm.chat([]) == []
    assert ids([5, 6]) == ids(np.array([5, 6])) == ids(list(np.array([5, 6]))) == [(5, 6)]
    assert ids(np.array([[5, 6], [7, 8]])) == ids(iter([(5, 6), range(7, 9)])) == [(5, 6), (7, 8)]
    assert ids(np.array(["a", "b"]), max_tokens=np.int64(1)) == ids(letter for letter in "ab")


def test_each_prompt_may_have_fields_of_its_own(llm):
    own = [{"max_tokens": 9}, {"max_tokens": 1}, {"max_tokens": 4}]
    results = llm.generate(["a", "b", "c"], own, ignore_eos=True)
    assert [(r.prompt, r.usage.completion_tokens) for r in results] == [
        ("a", 9),
        ("b", 1),
        ("c", 4),
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.generate("a", temprature=0), "no `temprature`; did you mean `temperature`"),
        (lambda m: m.generate("a", {"max_new_tokens": 1}), "write `max_tokens`"),
        (lambda m: m.generate("a", stream=True), "no `stream`"),
        (lambda m: m.generate("a", tools=[]), r"use chat\(\)"),
        (lambda m: m.generate(["a", "b"], temperature=-1), "^`temperature` is not valid"),
        (lambda m: m.generate("a", temperature=float("nan")), "^`temperature` is not JSON"),
        (lambda m: m.generate("a", use_beam_search=True), "^`use_beam_search` is not supported"),
        (lambda m: m.generate("a", {"seed": 1}, seed=2), "give it once"),
        (lambda m: m.generate("a", object()), "`sampling_params` must be a dict"),
        (lambda m: m.generate(["a", "b"], [{}]), "has 1 items and the batch has 2"),
        (lambda m: m.generate(["a", "b"], [{}, {"top_p": 2}]), r"^prompts\[1\]: `top_p`"),
        (lambda m: m.generate(["a", None]), r"^prompts\[1\]: `prompt` must be a text"),
        (lambda m: m.generate(["a", ["b", "c"]]), r"^prompts\[1\]: `prompt` must be a text"),
        (lambda m: m.generate(["a", "b", [10**6]]), r"^prompts\[2\]: .* token id 1000000"),
        (lambda m: m.generate(["a", [5] * 1024]), r"^prompts\[1\]: .* larger `max_model_len`"),
        (lambda m: m.generate({"prompt_token_ids": [5]}), "give the value"),
        (lambda m: m.generate({"a", "b"}), "not a set"),
        (lambda m: m.chat("Hello"), '"role": "user"'),
        (lambda m: m.chat([HELLO, [{"role": "usr"}]]), r"^messages\[1\]: .*role"),
        (lambda m: m.chat(HELLO, logprobs=5), "top_logprobs=5"),
        (pickle.dumps, "cannot be copied"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(llm, runs, call, message):
    with pytest.raises(HostlessError, match=message):
        call(llm)
    assert not runs


def test_a_batch_larger_than_the_links_queue_goes_through_a_window(llm, monkeypatch):
    running, most, start = set(), 0, Service.start

    def count(self, job):
        nonlocal running, most
        running = {run for run in running if not run.ended} | {run := start(self, job)}
        most = max(most, len(running) * job.n)
        return run

    monkeypatch.setattr(Service, "start", count)
    prompts = [[5 + index % 200, 5 + index // 200] for index in range(600)]
    results = llm.generate(prompts, n=8, max_tokens=1)
    assert [list(result.prompt_token_ids) for result in results] == prompts
    assert 256 < most <= 512


def test_threads_and_a_running_event_loop_get_the_same_results(llm):
    def texts(number):
        return [result.text for result in llm.generate([f"{number} a", f"{number} b"], **GREEDY)]

    async def cell():
        return [texts(number) for number in range(8)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(texts, range(8))) == asyncio.run(cell())


def test_ctrl_c_cancels_the_batch_and_the_next_one_runs(llm, runs):
    def interrupt():
        wait_until(lambda: runs)
        signal.raise_signal(signal.SIGINT)

    before = llm.generate("Hello", **GREEDY)[0].outputs
    runs.clear()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            llm.generate(["Hello"] * 600, max_tokens=1000, ignore_eos=True)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert llm.generate("Hello", **GREEDY)[0].outputs == before
    assert all(run.ended for run in runs)
    assert [run.generations[0].finish_reason for run in runs[:-1]] == [None] * (len(runs) - 1)


def test_a_batch_survives_the_loss_of_its_connection(llm, monkeypatch):
    expected = [result.outputs for result in llm.generate(["a", "b"], seed=5)]
    losses, start = iter([True]), Service.start

    def start_and_lose(self, job):
        run = start(self, job)
        if next(losses, False):
            self.fleet._roster.members[0].link._session.lose("It was cut.")
            assert run.error
        return run

    monkeypatch.setattr(Service, "start", start_and_lose)
    assert [result.outputs for result in llm.generate(["a", "b"], seed=5)] == expected

    losses = iter([True])
    monkeypatch.setattr(batch, "HEALING_SECONDS", 0)
    with pytest.raises(HostlessError, match=r"prompts\[0\]: .*It was cut"):
        llm.generate(["a", "b"])


def test_each_prompt_may_have_its_own_priority_and_urgent_ones_start_first(llm, runs):
    results = llm.generate([[5], [6], [7]], max_tokens=1, priority=[2, -1, 0])
    assert [result.prompt_token_ids for result in results] == [(5,), (6,), (7,)]
    assert [run.job.prompts[0].request.priority for run in runs] == [-1, 0, 2]
    with pytest.raises(HostlessError, match="`priority` has 1 items and the batch has 2"):
        llm.generate([[5], [6]], priority=[1])


@pytest.mark.slow
def test_an_engine_that_serves_in_order_of_arrival_refuses_a_priority(tiny_model):
    with LLM(tiny_model, device="cpu", threads=1, scheduling_policy="fcfs") as llm:
        assert len(llm.generate([[5], [6]], max_tokens=1, priority=0)) == 2
        with pytest.raises(HostlessError, match="`scheduling_policy` fcfs"):
            llm.generate([5], priority=1)
