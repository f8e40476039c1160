import pytest

SITE = "https://app.example"
ALLOW = "Access-Control-Allow-Origin"
KEY = {"Authorization": "Bearer key"}


def preflight(server, origin=SITE, method="POST", names="authorization, x-stainless-os"):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": method,
        "Access-Control-Request-Headers": names,
    }
    return server.request("OPTIONS", "/v1/chat/completions", None, headers)


def test_it_is_off_by_default(server):
    refused, answered = preflight(server), server.request("GET", "/health", None, {"Origin": SITE})
    refused.error(405)
    assert not [name for name in (*refused.headers, *answered.headers) if "Access-" in name]


@pytest.mark.parametrize("allowed", [SITE, "*"])
def test_a_preflight_needs_no_key_and_names_what_was_asked(start_server, allowed):
    answer = preflight(start_server(allowed_origins=[allowed], api_keys=["key"]))
    assert (answer.status, answer.headers[ALLOW]) == (204, allowed)
    assert answer.headers["Access-Control-Allow-Methods"] == "POST"
    assert answer.headers["Access-Control-Allow-Headers"] == "authorization, x-stainless-os"
    assert "Access-Control-Allow-Credentials" not in answer.headers


def test_replies_streams_and_errors_all_carry_the_headers(start_server):
    server = start_server(allowed_origins=[SITE], allow_credentials=True, api_keys=["key"])
    for fields, key, status in [
        ({}, KEY, 200),
        ({"stream": True}, KEY, 200),
        ({"max_tokens": -1}, KEY, 400),
        ({}, {}, 401),
    ]:
        body = {"prompt": "Hi", **fields}
        answer = server.request("POST", "/v1/completions", body, {"Origin": SITE} | key)
        assert (answer.status, answer.headers[ALLOW]) == (status, SITE)
        assert answer.headers["Access-Control-Allow-Credentials"] == "true"
        assert answer.headers["Vary"] == "Origin"
        assert "X-Request-Id" in answer.headers["Access-Control-Expose-Headers"]


def test_what_is_not_listed_is_refused_by_the_name_of_its_flag(start_server):
    server = start_server(allowed_origins=[SITE], allowed_methods=["post"], allowed_headers=["X-A"])
    assert preflight(server, names="Content-Type,authorization,x-a").status == 204
    for origin in [SITE + ".other", "http://app.example", "null"]:
        answer = preflight(server, origin)
        assert "--allowed-origins" in answer.error(403)["message"]
        assert ALLOW not in answer.headers
    assert "--allowed-methods" in preflight(server, method="PUT").error(403)["message"]
    assert "--allowed-headers" in preflight(server).error(403)["message"]


def test_bytes_that_are_no_name_are_not_sent_back(start_server):
    server = start_server(allowed_origins=["*"])
    preflight(server, method=b"\xff").error(403)
    preflight(server, names=b"\xff").error(403)
