"""The official client, with strict validation, against a real engine and frontend."""

import asyncio
import contextlib
import http.client
import json
from urllib.parse import urlsplit

import openai
import pytest

from hostless.testbed.tiny_models import END_ID, VOCAB_SIZE
from support import oracle
from support.links import PATIENCE, connected
from support.processes import Engine, Frontend, Serve

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

HELLO = [{"role": "user", "content": "Hello world"}]
POOL_TOKENS = 1920
ENDLESS = {"ignore_eos": True}


class Client(openai.OpenAI):
    def __init__(self, url, strict=True):
        super().__init__(
            base_url=f"{url}/v1", api_key="-", max_retries=0, _strict_response_validation=strict
        )
        self.model = self.models.list().data[0].id

    def say(self, messages=HELLO, **fields):
        return self.chat.completions.create(model=self.model, messages=messages, **fields)

    def complete(self, prompt="Hello", **fields):
        return self.completions.create(model=self.model, prompt=prompt, **fields)


@pytest.fixture(scope="module")
def engine(tiny_model):
    with Engine(tiny_model, "--kv-cache-tokens", str(POOL_TOKENS), "--max-num-seqs", "2") as engine:
        yield engine


@pytest.fixture(scope="module")
def frontend(engine):
    with Frontend(engine) as frontend:
        yield frontend


@pytest.fixture
def client(frontend):
    with Client(frontend.url) as client:
        yield client


@pytest.fixture
def lenient_client(frontend):
    """The client's types for completions lack the nulls that OpenAI's own server sends."""
    with Client(frontend.url, strict=False) as client:
        yield client


def test_a_seeded_chat_is_the_same_plain_and_streamed(client):
    fields = {"seed": 0, "max_tokens": 40, "logprobs": True, "top_logprobs": 3}
    plain = client.say(**fields, extra_body=ENDLESS)
    with client.chat.completions.stream(
        model=client.model,
        messages=HELLO,
        stream_options={"include_usage": True},
        extra_body=ENDLESS,
        **fields,
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert streamed.choices[0].message.content == plain.choices[0].message.content
    assert streamed.choices[0].logprobs.content == plain.choices[0].logprobs.content
    assert streamed.usage.completion_tokens == len(plain.choices[0].logprobs.content) == 40
    other = client.say(**fields | {"seed": -1}, extra_body=ENDLESS)
    assert other.choices[0].message.content != plain.choices[0].message.content


def test_seeded_choices_differ_and_are_the_same_plain_and_streamed(client):
    fields = {"seed": 1, "max_tokens": 12, "extra_body": ENDLESS}
    plain = client.say(n=3, **fields)
    with client.chat.completions.stream(
        model=client.model, messages=HELLO, n=3, **fields
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot
    texts = [choice.message.content for choice in plain.choices]
    assert [choice.message.content for choice in streamed.choices] == texts
    assert (len(set(texts)), plain.usage.completion_tokens) == (3, 36)
    assert client.say(**fields).choices[0].message.content == texts[0]


def test_a_list_of_prompts_is_answered_and_scored_as_each_would_be_alone(client, lenient_client):
    prompts = ["Hello", "Good day to you"]
    together = client.complete(prompts, seed=1)
    assert [c.text for c in together.choices] == [
        client.complete(prompt, seed=1).choices[0].text for prompt in prompts
    ]
    ids, fields = [[40, 41, 42], [50, 51]], {"echo": True, "logprobs": 2, "max_tokens": 0}
    alone = [lenient_client.complete(prompt, **fields).choices[0].logprobs for prompt in ids]
    scored = lenient_client.complete(ids, n=2, **fields)
    assert [choice.logprobs for choice in scored.choices] == [alone[0]] * 2 + [alone[1]] * 2


def test_a_model_can_be_retrieved(client):
    assert client.models.retrieve(client.model).id == client.model


def test_an_end_token_stops_after_min_tokens_unless_ignored(client):
    eager = {"logit_bias": {str(END_ID): 100}, "max_tokens": 8}
    for extra, reason, tokens in [({}, "stop", 1), ({"min_tokens": 3}, "stop", 4)]:
        reply = client.complete(**eager, extra_body=extra)
        assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == (reason, tokens)
    (choice,) = client.complete(**eager, extra_body=ENDLESS).choices
    assert (choice.text, choice.finish_reason) == ("", "length")


def test_echo_scores_a_prompt_whether_cached_or_not(lenient_client, tiny_model):
    ids = list(range(40, 90))
    expected = oracle.logprobs(tiny_model, ids)[range(len(ids) - 1), ids[1:]]
    for _ in range(2):
        reply = lenient_client.complete(ids, echo=True, logprobs=1, max_tokens=0)
        first, *scores = reply.choices[0].logprobs.token_logprobs
        assert (first, reply.usage.completion_tokens) == (None, 0)
        assert scores == pytest.approx(expected, abs=0.05)
        lenient_client.complete(ids, max_tokens=1)


@pytest.mark.parametrize("fields", [{}, {"echo": True, "logprobs": 1}])
def test_one_prompt_token_and_no_reply_is_legal(lenient_client, fields):
    assert lenient_client.complete([50], max_tokens=0, **fields).usage.total_tokens == 1


def test_cached_tokens_are_reported_within_a_salt_only(client):
    def cached(salt):
        reply = client.complete(list(range(100, 140)), extra_body={"cache_salt": salt})
        return reply.usage.prompt_tokens_details.cached_tokens

    assert [cached(salt) for salt in ("a", "a", "b", None, "b")] == [0, 32, 0, 0, 32]


@pytest.mark.parametrize(
    "extreme",
    [
        {"temperature": 1e-60},
        {"temperature": 2e-38},
        {"temperature": 3e38},
        {"top_p": 1e-60},
        {"top_k": 2**40, "min_p": 1},
        {"repetition_penalty": 1e-60},
        {"repetition_penalty": 3e38},
        {"repetition_penalty": 1e-60, "temperature": 2e-38},
        {"logit_bias": dict.fromkeys(range(VOCAB_SIZE), -100), "seed": 2**64 - 1},
        {"stop_token_ids": list(range(256)), "min_tokens": 8},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_an_extreme_legal_value_gives_finite_json(client, extreme):
    fields = {"max_tokens": 8, "logprobs": True, "top_logprobs": 20}
    entries = client.say(**fields, extra_body=ENDLESS | extreme).choices[0].logprobs.content
    assert len(entries) == 8
    assert all(-9999 <= top.logprob <= 0 for entry in entries for top in entry.top_logprobs)


def test_a_prompt_that_fits_the_model_but_not_the_pool_is_refused_at_once(client):
    with pytest.raises(openai.BadRequestError, match="--kv-cache-tokens"):
        client.complete([50] * POOL_TOKENS, max_tokens=1, stream=True)
    reply = client.complete([50] * (POOL_TOKENS - 5), extra_body=ENDLESS)
    assert reply.usage.total_tokens == POOL_TOKENS


def begin(frontend, **fields):
    connection = http.client.HTTPConnection(urlsplit(frontend.url).netloc)
    connection.request("POST", "/v1/completions", json.dumps(fields | ENDLESS))
    return contextlib.closing(connection)


@pytest.fixture(scope="module")
def smol_engine(smol_model):
    with Engine(smol_model, "--kv-cache-tokens", "8192", "--max-num-seqs", "1") as engine:
        yield engine


@pytest.fixture(scope="module")
def smol_frontend(smol_engine):
    with Frontend(smol_engine) as frontend:
        yield frontend


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("stage", ["prefill", "decode"])
def test_clients_that_leave_free_their_blocks(smol_engine, smol_frontend, stream, stage):
    prompt = [100 + stream] * (7000 if stage == "prefill" else 5)

    async def until(link, condition):
        async with asyncio.timeout(PATIENCE):
            while not ((status := link.status()) and condition(status)):
                await asyncio.sleep(0.01)
        return status

    async def come_and_leave():
        async with connected(smol_engine.address) as link:
            before = await until(link, lambda now: not now.running)
            with begin(smol_frontend, prompt=prompt, max_tokens=1000, stream=stream):
                await until(link, lambda now: now.computed_tokens > before.computed_tokens + 5)
                with begin(smol_frontend, prompt="Queued", stream=stream):
                    await until(link, lambda now: now.waiting == 1)
                await until(link, lambda now: (now.running, now.waiting) == (1, 0))
            return before, await until(link, lambda now: not now.running)

    before, after = asyncio.run(come_and_leave())
    assert after.free_blocks == before.free_blocks == after.total_blocks
    assert after.computed_tokens - before.computed_tokens < (7000 if stage == "prefill" else 1000)


def test_a_real_model_gets_the_prompt_of_transformers_and_stops(smol_frontend, smol_model):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with Client(smol_frontend.url) as client:
        reply = client.say(messages, temperature=0, max_tokens=40)
        cut = client.say(messages, temperature=0, max_tokens=40, stop="aris")
    ids = oracle.chat_ids(smol_model, messages)
    *words, end = oracle.greedy(smol_model, ids, reply.usage.completion_tokens)
    tokenizer, text = oracle.tokenizer(smol_model), reply.choices[0].message.content
    assert (reply.usage.prompt_tokens, reply.choices[0].finish_reason) == (len(ids), "stop")
    assert (text, end) == (tokenizer.decode(words), tokenizer.eos_token_id)
    assert cut.choices[0].message.content == text[: text.index("aris")]


def test_serve_answers_under_the_name_it_was_given(tiny_model):
    with Serve(tiny_model, "--served-model-name", "my model") as serve, Client(serve.url) as client:
        assert client.say(max_tokens=1).model == "my model"
