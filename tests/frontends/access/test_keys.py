import subprocess
import sys

import pytest

from hostless.frontends.access.keys import ApiKeys

KEYS = ["sk-first-0123456789", "sk-second-é 0123456789"]
BODY = {"prompt": "Hi"}


@pytest.fixture
def server(start_server):
    return start_server(api_keys=KEYS)


def post(server, authorization, **fields):
    headers = {"Authorization": authorization.encode(errors="surrogateescape")}
    return server.request("POST", "/v1/completions", BODY | fields, headers)


def test_each_key_is_taken_however_its_scheme_is_written(server):
    for header in [*(f"Bearer {key}" for key in KEYS), f"bearer   {KEYS[0]} "]:
        assert post(server, header).choice["text"] == "Hello"


def test_anything_else_is_401_and_is_not_echoed(server, caplog):
    key = KEYS[0]
    wrong = [key[:-1], key + "0", key.upper(), "", "\udcff", f"{key} {key}"]
    for header in ["", key, f"Basic {key}", *(f"Bearer {each}" for each in wrong)]:
        answer = post(server, header)
        assert answer.error(401)["code"] == "invalid_api_key"
        assert answer.headers["WWW-Authenticate"] == "Bearer"
        assert b"0123" not in answer.raw
    assert not server.fleet.requests
    assert not caplog.records


def test_the_refusal_does_not_wait_for_the_body(server):
    server.request("POST", "/v1/completions", b"{", {"Content-Length": "1000000"}).error(401)


def test_only_health_and_metrics_are_open(server):
    for path in ["/health", "/health/", "/metrics", "/metrics?name=x"]:
        assert server.request("GET", path).status == 200
    for path in ["/v1/models", "/v1/models/health", "/health/../v1/models", "/", "/no/such/route"]:
        server.request("GET", path).error(401)
    for path in ["/tokenize", "/detokenize", "/v1/responses", "/v1/chat/completions"]:
        server.request("POST", path, BODY).error(401)
    server.request("OPTIONS", "/v1/completions").error(401)


def test_a_server_without_keys_takes_any_and_has_one_tenant(start_server):
    server = start_server()
    assert post(server, "Bearer a").status == post(server, "Bearer b").status == 200
    assert [request.tenant for request in server.fleet.requests] == ["", ""]


def test_no_salt_gives_the_tenant_of_another_key_or_salt(server, start_server):
    post(server, f"Bearer {KEYS[0]}")
    post(server, f"Bearer {KEYS[0]}", cache_salt="a")
    names = [request.tenant for request in server.fleet.requests]
    salts = [None, "a", "salt:a", *KEYS, *names, ApiKeys(KEYS).holder(f"Bearer {KEYS[0]}").tenant]
    server.fleet.requests.clear()
    keyless = start_server()
    for salt in salts:
        keyless.complete(cache_salt=salt)
        for key in KEYS:
            post(server, f"Bearer {key}", cache_salt=salt)
    tenants = [request.tenant for request in server.fleet.requests + keyless.fleet.requests]
    assert len(set(tenants)) == 3 * len(salts)


def test_a_keys_tenant_is_the_same_in_another_process_and_beside_other_keys():
    tenant = ApiKeys(KEYS).holder(f"Bearer {KEYS[0]}").tenant
    code = (
        "from hostless.frontends.access.keys import ApiKeys;"
        f"print(ApiKeys(['other', {KEYS[0]!r}]).holder('Bearer {KEYS[0]}').tenant)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == tenant
    assert KEYS[0] not in tenant
