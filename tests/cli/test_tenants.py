"""Keys and TLS on real processes, through the official client."""

import os
import subprocess

import openai
import pytest

from hostless.frontends.access.keys import ApiKeys
from support.certificates import Authority
from support.processes import PATIENCE, Engine, Frontend

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

KEYS = ["sk-of-the-flag-0123456789", "sk-of-the-file-0123456789"]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def engine(tiny_model):
    with Engine(tiny_model, "--threads", 1) as engine:
        yield engine


@pytest.fixture(scope="module")
def server(engine, authority, tmp_path_factory):
    cert, key = authority.issue("server")
    file = tmp_path_factory.mktemp("keys") / "keys"
    file.write_text(KEYS[1])
    flags = ["--api-key", KEYS[0], "--api-key-file", file, "--workers", 2, "--enable-log-requests"]
    flags += ["--ssl-certfile", cert, "--ssl-keyfile", key]
    with Frontend(engine, *flags, env={"HOSTLESS_API_KEY": "sk-of-the-environment"}) as server:
        yield server


@pytest.fixture(scope="module")
def cached(authority):
    context = authority.client()

    def ask(server, key, first_id, salt=None):
        """On a new connection, and so of the next worker."""
        http = openai.DefaultHttpxClient(verify=context)
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, http_client=http) as client:
            prompt, extra = list(range(first_id, first_id + 40)), {"cache_salt": salt}
            reply = client.completions.create(
                model=None, prompt=prompt, max_tokens=1, extra_body=extra
            )
        return reply.usage.prompt_tokens_details.cached_tokens

    return ask


def test_two_keys_that_send_one_prefix_hit_within_each_and_not_across(server, cached):
    assert [cached(server, KEYS[n], 10) for n in (0, 0, 1, 1, 0)] == [0, 32, 0, 32, 32]
    assert [cached(server, KEYS[n], 10, "salt") for n in (0, 1, 0)] == [0, 0, 32]


def test_a_keys_cache_is_reached_by_another_frontend_and_by_no_salt(engine, server, cached):
    tenant = ApiKeys(KEYS).holder(f"Bearer {KEYS[0]}").tenant
    assert cached(server, KEYS[0], 20) == cached(server, KEYS[1], 20, tenant) == 0
    with Frontend(engine) as keyless:
        assert [cached(keyless, KEYS[0], 20, salt) for salt in (None, tenant)] == [0, 0]
    with Frontend(engine, env={"HOSTLESS_API_KEY": KEYS[0]}) as other:
        assert cached(other, KEYS[0], 20) == 32


def test_a_wrong_key_is_the_clients_own_error_and_no_key_is_left_lying_about(server, cached):
    with pytest.raises(openai.AuthenticationError) as error:
        cached(server, "sk-of-the-environment", 30)
    cached(server, KEYS[0], 30)
    cached(server, KEYS[1], 30)  # from the worker that refused, so its line has been written
    assert f"id={error.value.request_id} " in server.output()
    assert "sk-of" not in server.output()
    for child in server.tree[1:]:
        assert "sk-of" not in f"{child.cmdline()} {child.environ()}"


def test_the_printed_curl_line_works(server, authority):
    assert server.url.startswith("https://")
    (line,) = [line for line in server.output().splitlines() if "curl" in line]
    env = os.environ | {"HOSTLESS_API_KEY": KEYS[0], "CURL_CA_BUNDLE": authority.cert}
    answer = subprocess.run(line, shell=True, env=env, capture_output=True, timeout=PATIENCE)
    assert b'"choices"' in answer.stdout, answer
