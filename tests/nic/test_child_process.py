import signal
import subprocess
import sys

import psutil

from hostless.nic.child_process import BROADCAST_SIGNALS, ChildProcess
from support.processes import gone, wait_until

PARENT = """
import sys
from hostless.nic.child_process import ChildProcess
child = ChildProcess(["sleep", "60"])
print(child.popen.pid, flush=True)
sys.stdin.read()
"""


def test_a_stopped_child_dies_with_its_parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", PARENT], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        child.suspend()
        parent.kill()
    try:
        wait_until(lambda: gone(child), "the child to die", timeout=10)
    finally:
        if not gone(child):
            child.kill()


def test_a_child_hears_no_stop_signal_and_its_parent_still_does():
    child = ChildProcess(["sleep", "60"])
    for number in BROADCAST_SIGNALS:
        child.popen.send_signal(number)
    assert child.end(0.1) == -signal.SIGKILL
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, []) & set(BROADCAST_SIGNALS)


def test_a_child_that_exits_in_time_keeps_its_status():
    assert ChildProcess(["sh", "-c", "sleep 0.1; exit 3"]).end(60) == 3
