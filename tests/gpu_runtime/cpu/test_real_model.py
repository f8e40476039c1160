"""A real model, through `hostless serve` and the official client, against `transformers`."""

import numpy as np
import openai
import pytest

from hostless.bench.accuracy import CHATS, NEW_TOKENS, TOLERANCE
from hostless.ringbuf.records import BLOCK_TOKENS
from support import oracle
from support.processes import Serve

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]


@pytest.fixture(scope="module")
def client(smol_model):
    with (
        Serve(smol_model, "--served-model-name", "smol", "--kv-cache-tokens", 4096) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def id_of(smol_model):
    """The id of an entry in a reply's logprobs."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    letters, vocabulary = bytes_to_unicode(), oracle.tokenizer(smol_model).get_vocab()
    return lambda entry: vocabulary["".join(letters[byte] for byte in entry.bytes)]


@pytest.mark.parametrize("name", CHATS)
def test_a_chat_matches_transformers(smol_model, client, id_of, name):
    messages = [{"role": role, "content": content} for role, content in CHATS[name]]
    fields = {"model": "smol", "temperature": 0, "max_tokens": NEW_TOKENS}
    reply = client.chat.completions.create(
        messages=messages, logprobs=True, top_logprobs=20, **fields
    )
    entries = reply.choices[0].logprobs.content
    prompt = oracle.chat_ids(smol_model, messages)
    assert name != "long" or len(prompt) > 600

    # Only the same ids have the same block names, and the same logprobs to the last bit.
    by_ids = client.completions.create(prompt=prompt, logprobs=0, **fields)
    assert reply.usage.prompt_tokens == len(prompt)
    assert len(prompt) - by_ids.usage.prompt_tokens_details.cached_tokens <= BLOCK_TOKENS
    assert by_ids.choices[0].logprobs.token_logprobs == [entry.logprob for entry in entries]

    tokenizer = oracle.tokenizer(smol_model)
    greedy = oracle.greedy(smol_model, prompt, reply.usage.completion_tokens)
    assert len(greedy) == NEW_TOKENS or greedy[-1] == tokenizer.eos_token_id
    assert reply.choices[0].message.content == tokenizer.decode(greedy, skip_special_tokens=True)
    assert [id_of(entry) for entry in entries] == greedy[: len(entries)]
    assert len(entries) >= len(greedy) - 1

    expected = oracle.logprobs(smol_model, prompt + greedy)[len(prompt) - 1 :]
    for entry, row in zip(entries, expected, strict=False):
        listed = [entry, *entry.top_logprobs]
        ours = [each.logprob for each in listed]
        np.testing.assert_allclose(ours, row[[id_of(each) for each in listed]], atol=TOLERANCE)
        np.testing.assert_allclose(ours[1:], -np.sort(-row)[:20], atol=TOLERANCE)
