"""Real engines with random weights, which write JSON only if the masks make them."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pydantic
import pytest

from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model
from support.clients import Stream, fetch, write_long_model
from support.gpu_servers import GpuEngine, write_gpu_model
from support.processes import Engine, Frontend, Serve, frozen, gone, wait_until
from support.schemas import assert_valid, random_schema, response_format

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

HELLO = [{"role": "user", "content": "Hello"}]
TWO_NULLS = {"type": "array", "items": {"type": "null"}, "minItems": 2, "maxItems": 2}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its model has two end ids, and more embedding rows than tokens."""
    model = write_tiny_model(
        tmp_path_factory.mktemp("model"),
        vocab_size=VOCAB_SIZE + 50,
        eos_token_id=[0, 2],
        max_position_embeddings=2**18,
    )
    with Serve(model, "--threads", 1) as server:
        yield server


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0)


def choices(server, **fields):
    body = {"prompt": "Hello", "max_tokens": 600, "temperature": 1, "seed": 0} | fields
    status, reply = fetch(server, "/v1/completions", body)
    assert status == 200, reply
    return reply["choices"]


def token_id(server, text):
    (id,) = fetch(server, "/tokenize", {"prompt": text})[1]["tokens"]
    return id


def test_replies_validate_and_leave_their_neighbours_logprobs_alone(server):
    def free(seed):
        return choices(server, seed=seed, max_tokens=150, ignore_eos=True, logprobs=3)

    def constrained(seed):
        schema = random_schema(random.Random(seed))
        replies = choices(server, seed=seed, n=3, response_format=response_format(schema))
        for reply in replies:
            assert reply["finish_reason"] == "stop"
            assert_valid(reply["text"], schema)
        return len({reply["text"] for reply in replies})

    alone = [free(seed) for seed in range(8)]
    # This one is in every batch, however the others are timed.
    with (
        Stream(server, guided_regex="[a-z]{200000}", ignore_eos=False),
        ThreadPoolExecutor(8) as pool,
    ):
        variety = pool.map(constrained, range(24))
        assert list(pool.map(free, range(8))) == alone
        assert max(variety) == 3


def test_the_sdk_parses_a_pydantic_model_plain_and_streamed(server):
    class Pet(pydantic.BaseModel):
        kind: Literal["cat", "dog"] = pydantic.Field(description="What it is")
        legs: int = pydantic.Field(ge=0, le=4)

    class Home(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=8)
        pets: list[Pet] = pydantic.Field(min_length=1, max_length=2)
        favourite: Pet | None

    with client_of(server) as client:
        ask = {"model": client.models.list().data[0].id, "messages": HELLO, "seed": 1}
        ask |= {"response_format": Home, "max_tokens": 900}
        home = client.chat.completions.parse(**ask).choices[0].message.parsed
        with client.chat.completions.stream(**ask) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == home
    assert isinstance(home, Home)


def test_regexes_and_choices_hold(server):
    for reply in choices(server, n=4, structured_outputs={"regex": "[a-f]{3}é\\d"}):
        assert re.fullmatch("[a-f]{3}é[0-9]", reply["text"])
    picks = choices(server, n=8, temperature=100, guided_choice=[" yes", "no 🙂"])
    assert {reply["text"] for reply in picks} == {" yes", "no 🙂"}


@pytest.mark.parametrize("favourite", [" ", "\n"])
def test_a_model_that_prefers_whitespace_still_ends(server, favourite):
    bias = {token_id(server, favourite): 100, token_id(server, "\t"): 50}
    (reply,) = choices(server, logit_bias=bias, response_format=response_format(TWO_NULLS))
    assert reply["finish_reason"] == "stop"
    assert favourite in reply["text"]
    assert_valid(reply["text"], TWO_NULLS)


def test_a_reply_that_is_cut_short_never_ends_in_stop(server):
    for cut in ({"max_tokens": 3}, {"stop": ","}):
        (reply,) = choices(server, guided_json=TWO_NULLS, **cut)
        assert reply["finish_reason"] == "length"


def test_a_stop_id_that_the_model_prefers_waits_for_the_end(server):
    id = token_id(server, "x")
    (reply,) = choices(server, guided_regex="[xy]{5}", stop_token_ids=[id], logit_bias={id: 100})
    assert (reply["text"], reply["finish_reason"]) == ("yyyyy", "stop")


def test_a_failure_mid_stream_is_an_error_event(server):
    fields = {"guided_regex": "abcx!", "stop_token_ids": [token_id(server, "x")]}
    with Stream(server, 20, ignore_eos=False, **fields) as stream:
        assert "`guided_regex` allows no next token" in stream.ending()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"response_format": response_format({"type": "text"})}, "`type`"),
        ({"response_format": response_format({"$ref": "#/$defs/absent"})}, "`$ref`"),
        ({"response_format": response_format({"enum": []})}, "`enum`"),
        ({"guided_regex": "(", "stream": True}, "`guided_regex`"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "send one"),
        ({"guided_regex": "a", "ignore_eos": True}, "`ignore_eos`"),
        ({"guided_regex": "a", "min_tokens": 5}, "`min_tokens`"),
    ],
)
def test_refusals_name_their_cause_on_both_routes(server, fields, named):
    for path, ask in (("chat/completions", {"messages": HELLO}), ("completions", {"prompt": "a"})):
        status, reply = fetch(server, f"/v1/{path}", ask | fields)
        assert status == 400
        assert named in reply["error"]["message"]


def test_a_reply_goes_on_unchanged_across_a_failover(tmp_path):
    schema = {"type": "array", "items": {"enum": [0, 1, 22]}, "minItems": 300, "maxItems": 300}
    ask = {"guided_json": schema, "max_tokens": 100_000, "seed": 3, "temperature": 1}
    model = write_long_model(tmp_path)
    with (
        Engine(model, "--threads", 1) as one,
        Engine(model, "--threads", 1) as other,
        Frontend(f"{one.address},{other.address}") as frontend,
        client_of(frontend) as client,
    ):
        wait_until(lambda: all(engine.status().connections > 1 for engine in (one, other)))
        stream = client.completions.create(model="", prompt="Hello", stream=True, extra_body=ask)
        chunks = [next(stream).choices[0]]
        with frozen(frontend.tree[0]):  # with no masks, the reply waits
            (busy,) = (engine for engine in (one, other) if engine.status().running)
            for process in busy.tree:
                process.kill()
        chunks += [chunk.choices[0] for chunk in stream]
        text = "".join(chunk.text for chunk in chunks)
        assert chunks[-1].finish_reason == "stop"
        assert len(json.loads(text)) == 300
        assert text == choices(frontend, **ask)[0]["text"]

        helpers = frontend.tree[0].children()
        frontend.process.kill()
        assert helpers
        wait_until(lambda: all(map(gone, helpers)), "the trial process to leave")


def test_replies_validate_on_the_gpu(tmp_path):
    schema = {"type": "array", "items": {"enum": [0, "é"]}, "minItems": 1, "maxItems": 2}
    wanted = {"json": schema, "disable_any_whitespace": True}
    with GpuEngine(write_gpu_model(tmp_path), "persistent") as engine, Frontend(engine) as frontend:
        for reply in choices(frontend, n=2, max_tokens=20, structured_outputs=wanted):
            assert reply["finish_reason"] == "stop"
            assert_valid(reply["text"], schema)
