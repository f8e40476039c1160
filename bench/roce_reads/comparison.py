"""Runs each side in turn on one pair of nodes."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...errors import HostlessError
from ...testbed.roce.node import Process
from ...testbed.roce.pair import Pair
from .ends import READ_BYTES

OURS = "Hostless"
MIB = 2**20
PERFTEST_PORT = 18515
START_SECONDS = 60.0


def require_perftest() -> None:
    if not shutil.which("ib_read_bw"):
        raise HostlessError("ib_read_bw is missing; run `sudo apt-get install perftest`.")


def compare(pair: Pair, reads: int, rounds: int) -> dict[str, list[float]]:
    """Each side's MiB a second in each round."""
    sides: dict[str, Callable[[Pair, int], float]] = {
        OURS: _hostless,
        "ib_read_bw": _perftest,
        "ib_read_bw --events": partial(_perftest, flags=("--events",)),
    }
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, measure in sides.items():
            rates[name].append(measure(pair, reads))
    return rates


def _hostless(pair: Pair, reads: int) -> float:
    end = [sys.executable, "-P", "-m", f"{__package__}.ends"]
    folder = tempfile.mkdtemp(dir=pair.shared)
    with pair.engine.spawn([*end, "target", folder, str(reads)]):
        reader = pair.frontend.run([*end, "reader", folder, str(reads)], check=True)
    return float(reader.stdout) / MIB


def _perftest(pair: Pair, reads: int, flags: tuple[str, ...] = ()) -> float:
    command = ["ib_read_bw", f"--size={READ_BYTES}", f"--iters={reads}", "--gid-index=1", *flags]
    command += ["--CPU-freq", "--noPeak", "--output=bandwidth", f"--port={PERFTEST_PORT}"]
    with pair.engine.spawn([*command, f"--ib-dev={pair.engine.device}"]) as server:
        _await_listening(server)
        client = [*command, f"--ib-dev={pair.frontend.device}", pair.engine.address]
        return float(pair.frontend.run(client, check=True).stdout.split()[-1])


def _await_listening(server: Process) -> None:
    deadline = time.monotonic() + START_SECONDS
    tables = [Path(f"/proc/{server.pid}/net/{name}") for name in ("tcp", "tcp6")]
    while server.running and time.monotonic() < deadline:
        rows = [row for t in tables for row in server.node.call("read", str(t)).splitlines()]
        if any(f":{PERFTEST_PORT:04X} " in row and row.split()[3] == "0A" for row in rows):
            return
        time.sleep(0.1)
    raise server.failure("did not listen")
