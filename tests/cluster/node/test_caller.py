"""What a launcher makes of a machine's answers, with shell scripts as the way there."""

import asyncio
import shlex

import psutil
import pytest

from hostless.cluster.node import caller
from hostless.cluster.node.caller import Node, NodeError, UnreachableError
from hostless.cluster.node.messages import Assignment, Done, Hello, Start, Stop, Stopped, encode
from support.keepers import SECRET
from support.processes import PATIENCE, wait_until

START = Start(Assignment("first", ()), SECRET, 1)


def says(*messages):
    return "printf %s " + shlex.quote(b"".join(map(encode, messages)).decode())


def ask(script, request=START, seconds=PATIENCE):
    return asyncio.run(Node("gpu1.lan", ["sh", "-c", script]).answer(request, Stopped, seconds))


def test_a_banner_is_passed_over_and_another_version_can_be_stopped():
    banner = """printf '{"motd": 1}\\n\\377Welcome'; seq 100000 >&2"""
    script = f"{banner}; {says(Hello('0.0.1'))}; read request; {says(Stopped(True), Done())}"
    assert ask(script, Stop()) == Stopped(True)


def test_the_key_is_not_sent_to_another_version(tmp_path):
    with pytest.raises(UnreachableError, match=r"gpu1.lan has Hostless 0.0.1, and this machine"):
        ask(f"{says(Hello('0.0.1'))}; cat > {tmp_path}/heard")
    assert (tmp_path / "heard").read_text() == ""
    assert SECRET not in repr(START)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("no-such-hostless", r'not found.*under \[machine."gpu1.lan"\]'),
        ("echo 'error: execve(): hostless: No such file' >&2; exit 2", "cannot run `hostless`"),
        ("""echo "COMMAND: invalid choice: 'node'" >&2; exit 2""", "too old"),
        ("echo 'Permission denied (publickey).' >&2; exit 255", r"Cannot reach .*\(publickey\)"),
        ("echo This account is not available.", "This account is not available"),
    ],
)
def test_each_way_not_to_get_there_has_its_message(script, message):
    with pytest.raises(UnreachableError, match=message):
        ask(script)


def test_a_missing_program_is_named():
    with pytest.raises(UnreachableError, match="Cannot run no-such-ssh to reach n1"):
        asyncio.run(Node("n1", ["no-such-ssh"]).answer(Stop(), Stopped, PATIENCE))


@pytest.mark.parametrize(
    ("then", "message"),
    [
        ("""printf '{"hostless":"sto'; exit 255""", "broke"),
        ("""echo '{"hostless":"novelty"}'""", "cannot read"),
        ("head -c 3000000 /dev/zero", "cannot read"),
    ],
)
def test_a_broken_answer_is_no_success(then, message):
    with pytest.raises(NodeError, match=message) as raised:
        ask(f"{says(Hello('0.0.1'))}; {then}", Stop())
    assert not isinstance(raised.value, UnreachableError)


def test_a_silent_machine_is_given_up_and_its_command_ended(monkeypatch):
    monkeypatch.setattr(caller, "EXIT_SECONDS", 0.05)
    with pytest.raises(UnreachableError, match=r"has not answered in 0.1 s"):
        ask("trap '' TERM; exec sleep 600", seconds=0.1)
    wait_until(lambda: "sleep" not in [each.name() for each in psutil.Process().children()])
