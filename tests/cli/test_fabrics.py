"""`--fabric` and `--tcp-port`, on a machine without RDMA."""

import ctypes.util
import os
import socket

import psutil
import pytest

from hostless.nic.address import LOOPBACK, Address
from hostless.nic.rdma_ports import find_ports
from support.clients import text_of
from support.processes import Engine, Frontend, Serve, free_port, run_hostless
from support.relays import tcp_port_of

pytestmark = pytest.mark.slow


def listening(*processes):
    connections = [each for process in processes for each in process.net_connections("inet")]
    return {tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN}


def complaint_of(*words, **options):
    result = run_hostless(*words, **options)
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.splitlines()
    return line


@pytest.fixture(params=["engine", "frontend"])
def command(request, tiny_model):
    """Its fault has to show at once, before any peer is sought."""
    with socket.create_server((LOOPBACK, 0)) as mute:
        yield {
            "engine": ["engine", tiny_model, "--listen", "0"],
            "frontend": ["frontend", "--engine", mute.getsockname()[1], "--port", 0],
        }[request.param]


@pytest.fixture
def without_libibverbs(tmp_path):
    """The loader meets this file first, and cannot load it."""
    (tmp_path / "libibverbs.so.1").touch()
    path = filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(path)}


def test_verbs_without_libibverbs_says_what_to_install(command, without_libibverbs):
    line = complaint_of(*command, "--fabric", "verbs", env=without_libibverbs)
    assert "apt-get install libibverbs1 ibverbs-providers" in line


@pytest.mark.skipif(bool(find_ports()), reason="this machine has an RDMA device")
@pytest.mark.parametrize(
    "flags", [["--fabric", "verbs"], ["--rdma-device", "mlx5_0"]], ids=" ".join
)
def test_verbs_without_a_device_says_what_to_do(command, flags):
    if not ctypes.util.find_library("ibverbs"):
        pytest.skip("libibverbs is not installed, which is reported first")
    assert "no RDMA device; load its adapter's driver" in complaint_of(*command, *flags)


def test_a_machine_without_libibverbs_serves_by_the_best_fabric_that_both_ends_allow(
    tiny_model, without_libibverbs
):
    options = {"env": without_libibverbs}
    with (
        Engine(tiny_model, "--threads", 1, **options) as both,
        Engine(tiny_model, "--threads", 1, "--fabric", "tcp", **options) as tcp_alone,
        Frontend(both, **options) as by_shm,
        Frontend(tcp_alone, **options) as by_tcp,
    ):
        assert text_of(by_shm) == text_of(by_tcp)
        assert f"{both.address} by shm\n" in by_shm.output()
        assert f" by tcp to {LOOPBACK}:{tcp_port_of(tcp_alone)}\n" in by_tcp.output()
        assert "Fabrics: shm, " in both.output()
        assert "Fabrics: tcp on port " in tcp_alone.output()


@pytest.mark.parametrize(("offered", "wanted"), [("shm", "tcp"), ("tcp", "shm")])
def test_ends_with_no_fabric_in_common_are_told_so(tiny_model, offered, wanted):
    with Engine(tiny_model, "--threads", 1, "--fabric", offered) as engine:
        line = complaint_of("frontend", "--engine", engine.address, "--port", 0, "--fabric", wanted)
        assert f"offers {offered}, not {wanted}" in line
        assert "same --fabric" in line
        assert len(listening(*engine.tree)) == (2 if offered == "tcp" else 1)


@pytest.mark.parametrize(("listen", "host"), [("0", LOOPBACK), ("127.0.0.2:0", "127.0.0.2")])
def test_an_engine_listens_at_the_host_of_listen_alone(tiny_model, listen, host):
    port = free_port()
    with Engine(tiny_model, "--threads", 1, "--listen", listen, "--tcp-port", port) as engine:
        assert listening(*engine.tree) == {(host, Address.parse(engine.address).port), (host, port)}


def test_serve_opens_no_port_for_a_fabric(tiny_model, without_libibverbs):
    with Serve(tiny_model, "--threads", 1, env=without_libibverbs) as server:
        assert text_of(server)
        # The handshake's, which the frontend needs.
        assert [host for host, _ in listening(server.host, server.device)] == [LOOPBACK]


def test_a_busy_tcp_port_shows_before_the_model_is_sought(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as other:
        port = other.getsockname()[1]
        line = complaint_of("engine", tmp_path, "--listen", "0", "--tcp-port", port)
    assert f"{port}: that port is in use; choose another port with --tcp-port" in line
