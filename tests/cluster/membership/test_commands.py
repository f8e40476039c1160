"""--etcd on the real commands. A pool stands for any node, since it starts quickly."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from hostless.nic.address import Address
from support.etcd import Etcd
from support.namespaces import Network
from support.processes import Pool, frozen, run_hostless, wait_until

pytestmark = pytest.mark.slow


def pool(url, *flags, **options):
    return Pool("--memory=1MiB", "--etcd", url, "--etcd-lease=600", *flags, **options)


def listed(etcd):
    return {Address.parse(key.rpartition("/")[2]) for key in etcd.entries()}


def test_a_node_registers_an_address_that_others_can_dial():
    with Network() as network, ExitStack() as stack:
        store, other = network.add("store"), network.add("other")
        other.ip("link add decoy up type bridge", "address add 10.0.0.1/8 dev decoy")
        both = f"--listen-client-urls=http://{store.address}:2379,http://127.0.0.1:2379"
        etcd = stack.enter_context(Etcd(store, [both]))
        nodes = [
            pool("store", "--listen=0.0.0.0:1001", launcher=other.launcher),
            pool("store", "--listen=[::]:1002", launcher=other.launcher),
            pool("localhost", "--listen=0.0.0.0:1003", launcher=store.launcher),
            pool("store", "--listen=0.0.0.0:1004", "--advertise=other", launcher=other.launcher),
            pool("store", "--listen=127.0.0.1:1005", launcher=other.launcher),
        ]
        for node in nodes:
            stack.push(node)
        wait_until(lambda: len(listed(etcd)) == len(nodes))
        hosts = [other.address, other.address, store.address, "other", "127.0.0.1"]
        assert listed(etcd) == set(zip(hosts, range(1001, 1006), strict=True))
        assert f"give --listen {other.address}:1005" in nodes[-1].output()


def test_a_node_that_stops_leaves_before_its_lease_ends(etcd):
    with pool(etcd.url) as node:
        wait_until(lambda: listed(etcd) == {Address.parse(node.address)})
        node.process.terminate()
        assert node.finish() == 0
        assert not etcd.entries()


def test_a_silent_etcd_does_not_hold_up_a_stop(etcd):
    endless_calls = (
        "from hostless.cluster.membership import connection; connection.CALL_SECONDS = 1e6;"
        "from hostless.cli.main import main; raise SystemExit(main())"
    )
    url = f"root:s3cret@{etcd.address}:{etcd.port}"
    with pool(url, launcher=[sys.executable, "-Pc", endless_calls]) as node:
        wait_until(lambda: "Registered" in node.output())
        with frozen(etcd.process):
            node.process.terminate()
            assert node.finish() == 0
        assert "s3cret" not in node.output()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["frontend"], 2, "--engine HOST:PORT, or --etcd"),
        (["pool", "--listen=0", "--memory=1MiB", "--advertise=a"], 1, "give --etcd too"),
    ],
)
def test_a_flag_that_lacks_its_partner_is_refused(words, status, message):
    result = run_hostless(*words)
    assert result.returncode == status
    assert message in result.stderr


def test_a_frontend_that_finds_no_engine_says_where_it_looked(etcd):
    result = run_hostless("frontend", "--port=0", "--connect-timeout=2", f"--etcd={etcd.url}/typo")
    assert result.returncode == 1
    assert f"{etcd.url}/typo" in result.stderr


def test_the_client_library_is_loaded_only_for_etcd():
    code = "import sys, hostless.cli.parser, hostless.cli.serving; exit('etcd3gw' in sys.modules)"
    subprocess.run([sys.executable, "-Pc", code], check=True)
