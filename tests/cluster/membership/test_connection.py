"""An etcd that asks for TLS or a password, and surroundings that get in the way."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hostless.cluster.membership.credentials import Credentials
from hostless.cluster.membership.location import EtcdLocation
from hostless.errors import HostlessError
from support.certificates import Authority
from support.etcd import Etcd
from support.members import Watching, node, registered, said
from support.processes import free_port, wait_until


def assert_works(url):
    with registered(url, node(1)) as engine, Watching(url) as frontend:
        frontend.sees(engine)


def assert_complains(url, caplog, words):
    with registered(url, node(1)):
        wait_until(lambda: said(caplog, words), words)


def test_a_proxy_in_the_environment_is_not_used(etcd, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert_works(etcd.url)


def test_tls_takes_the_variables_of_etcdctl(tmp_path, monkeypatch, caplog):
    authority = Authority(tmp_path)
    (cert, key), client = authority.issue("etcd"), authority.issue("client")
    flags = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={authority.cert}"]
    with Etcd(flags=[*flags, "--client-cert-auth"], tls=authority.client(client)) as etcd:
        assert_complains(etcd.url, caplog, "ETCDCTL_CACERT")
        monkeypatch.setenv("ETCDCTL_CACERT", authority.cert)
        assert_complains(etcd.url, caplog, "ETCDCTL_CERT")
        monkeypatch.setenv("ETCDCTL_CERT", client[0])
        monkeypatch.setenv("ETCDCTL_KEY", client[1])
        assert_works(etcd.url.removeprefix("https://"))


@pytest.mark.slow
def test_a_password_is_used_again_after_a_restart_and_never_logged(monkeypatch, caplog):
    with Etcd(flags=["--bcrypt-cost=4"]) as etcd:
        url = f"root:s3cret@{etcd.address}:{etcd.port}"
        assert_works(url)  # though etcd asks for none yet
        etcd.call("auth/user/add", name="root", password="s3cret")
        etcd.call("auth/role/add", name="root")
        etcd.call("auth/user/grant", user="root", role="root")
        etcd.call("auth/enable")
        assert_complains(etcd.url, caplog, "user name is empty")
        assert_complains(url.replace("s3cret", "s3cret!"), caplog, "invalid user ID or password")
        monkeypatch.setenv("ETCDCTL_USER", "root")
        monkeypatch.setenv("ETCDCTL_PASSWORD", "s3cret")
        with Watching(etcd.url) as frontend:
            frontend.sees()
            etcd.kill()
            etcd.start()
            with registered(url, node(2)) as engine:
                frontend.sees(engine)
    assert not said(caplog, "s3cret")


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (200, b"<html>", "is not etcd"),
        (200, b"[]", "is not etcd"),
        (200, b"{}", "is not etcd"),
        (307, b"", "is not etcd"),
        (404, b"no\nsuch page" * 999, r"no\nsuch page"),
    ],
    ids=["html", "list", "object", "redirect", "missing"],
)
def test_another_server_at_that_address_is_reported(status, body, words, caplog):
    class Other(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert_complains(f"127.0.0.1:{server.server_port}", caplog, words)
        finally:
            server.shutdown()
    assert max(map(len, caplog.messages)) < 500


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("CACERT", "/no/such/file", "No such file"),
        ("CACERT", __file__, "PEM file"),
        ("CERT", __file__, "PEM files"),
        ("KEY", __file__, "ETCDCTL_CERT too"),
        ("USER", "root", "ETCDCTL_PASSWORD"),
    ],
    ids=range(5),
)
def test_a_bad_variable_is_refused_at_the_start(name, value, words, monkeypatch):
    monkeypatch.setenv(f"ETCDCTL_{name}", value)
    with pytest.raises(HostlessError, match=words):
        Credentials.load(EtcdLocation.parse("store"))
