import http.client
import json
import ssl
from contextlib import closing
from pathlib import Path

import pytest

from hostless.cli.parser import parse
from hostless.cli.server_settings import tls_files
from hostless.errors import HostlessError
from hostless.frontends import server as server_module
from support.certificates import Authority, openssl


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def authority(folder):
    return Authority(folder)


@pytest.fixture(scope="module")
def pair(authority):
    return authority.issue("server")


def files(**flags):
    words = [f"--ssl-{name}={value}" for name, value in flags.items()]
    return tls_files(parse(["serve", "m", *words]))


def begin(server, context, **fields):
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context, timeout=20)
    try:
        connection.request("POST", "/v1/completions", json.dumps({"prompt": "Hi", **fields}))
    except OSError:
        connection.close()
        raise
    return connection


def is_served(server, context):
    try:
        return server.answer(begin(server, context)).choice["text"] == "Hello"
    except OSError:
        return False


def test_only_https_is_served_and_failed_handshakes_are_not_logged(
    start_server, authority, pair, caplog
):
    server = start_server(tls=files(certfile=pair[0], keyfile=pair[1]).context())
    with pytest.raises((OSError, http.client.HTTPException)):
        server.complete()
    assert not is_served(server, ssl.create_default_context())
    assert "".join(server.answer(begin(server, authority.client(), stream=True)).texts) == "Hello"
    assert not caplog.records


def test_the_key_may_be_in_the_certificates_file_with_windows_line_ends(
    start_server, authority, pair, tmp_path
):
    both = tmp_path / "both.pem"
    both.write_text("".join(Path(path).read_text() for path in pair), "utf-8-sig", newline="\r\n")
    assert is_served(start_server(tls=files(certfile=both).context()), authority.client())


@pytest.mark.parametrize(
    ("flags", "served"),
    [({}, [True, False, False]), ({"cert_reqs": 1}, [True, True, False])],
    ids=["required", "optional"],
)
def test_a_clients_certificate_must_be_the_authoritys(
    start_server, authority, pair, folder, flags, served
):
    tls = files(certfile=pair[0], keyfile=pair[1], ca_certs=authority.cert, **flags)
    server = start_server(tls=tls.context())
    identities = [authority.issue("client"), None, Authority(folder, "other").issue("stranger")]
    assert [is_served(server, authority.client(each)) for each in identities] == served


def test_a_client_that_never_reads_is_dropped_behind_tls_too(
    start_server, describe_engine, authority, pair, eventually, monkeypatch
):
    monkeypatch.setattr(server_module, "UNREAD_SECONDS", 0.2)
    engine = describe_engine(max_model_len=99_999, kv_cache_tokens=99_999)
    server = start_server(engine, tls=files(certfile=pair[0], keyfile=pair[1]).context())
    server.fleet.script = [1] * 50_000
    with closing(begin(server, authority.client(), stream=True, logprobs=20, max_tokens=90_000)):
        eventually(lambda: server.fleet.requests and not server.fleet.open)


def test_each_mistake_is_named_and_none_leads_to_plain_http(authority, pair, folder):
    cert, key = pair
    locked = folder / "locked.key"
    openssl("pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked)
    good = {"certfile": cert, "keyfile": key}
    for flags, message in [
        ({"keyfile": key}, "add --ssl-certfile"),
        ({"ca_certs": cert}, "add --ssl-certfile"),
        ({"cert_reqs": 2}, "add --ssl-certfile"),
        ({"certfile": ""}, "--ssl-certfile is empty"),
        ({"certfile": cert}, "holds no private key"),
        ({"certfile": key, "keyfile": cert}, "holds no certificate.*--ssl-certfile"),
        (good | {"certfile": folder / "none"}, "No such file.*--ssl-certfile"),
        (good | {"keyfile": folder / "none"}, "No such file.*--ssl-keyfile"),
        (good | {"keyfile": authority.issue("another")[1]}, "matching pair"),
        (good | {"keyfile": locked}, "has a password"),
        (good | {"ca_certs": key}, "holds no certificate.*--ssl-ca-certs"),
        (good | {"cert_reqs": 2}, "add --ssl-ca-certs"),
    ]:
        with pytest.raises(HostlessError, match=message):
            files(**flags)
    assert files() is None
