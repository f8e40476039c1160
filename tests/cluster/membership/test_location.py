import pytest

from hostless.cli.parser import parse
from hostless.cluster.membership.location import EtcdLocation
from hostless.nic.address import Address

POOL = ["pool", "--listen=0.0.0.0:0", "--memory=1MiB"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("store", "store:2379"),
        (" HTTP://store:1/ ", "http://store:1"),
        ("https://[::1]", "https://[::1]:2379"),
        ("a:1, b:2,a:1,", "a:1,b:2"),
        ("http://a/blue,http://b", "http://a:2379,http://b:2379/blue"),
        ("a/blue/,b/blue", "a:2379,b:2379/blue"),
        ("a/grün", "a:2379/gr%C3%BCn"),
        ("a/team/blue", "a:2379/team%2Fblue"),
        ("http://root:secret@a.example./blue", "http://a.example.:2379/blue"),
    ],
)
def test_usual_forms_are_read(text, shown):
    location = EtcdLocation.parse(text)
    assert str(location) == shown
    assert EtcdLocation.parse(shown).prefix == location.prefix
    assert "secret" not in repr(location)


@pytest.mark.parametrize(
    ("written", "password"),
    [("p@ss:w/o#r?d", "p@ss:w/o#r?d"), ("a%2Cb%20c", "a,b c"), ("12/x", "12/x")],
)
def test_a_password_may_hold_any_character(written, password):
    location = EtcdLocation.parse(f"https://root:{written}@a:1/blue,b:2")
    assert (location.user, location.password) == ("root", password)
    assert str(location) == "https://a:1,b:2/blue"


def test_no_cluster_lies_within_another():
    names = ["", "a", "ab", "a/nodes", "a/nodes/b", "default/nodes"]
    prefixes = [EtcdLocation.parse(f"store/{name}").prefix for name in names]
    assert all(sum(other.startswith(one) for other in prefixes) == 1 for one in prefixes)


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        *[
            ("--etcd", text, "no URL of etcd")
            for text in [
                "",
                ",",
                "a:0",
                "a:65536",
                "a:b",
                "::1",
                "unix://a",
                "a?b",
                "a..b",
                "http:",
            ]
        ],
        ("--etcd", "http://root:secret,x@a", "%2C"),
        ("--etcd", "ftp://root:secret@a", "no URL of etcd"),
        ("--etcd", "a/blue,b/green", "different clusters"),
        ("--etcd", "x:secret@a,y:secret@b", "different users"),
        *[("--advertise", text, "dial") for text in ["0.0.0.0", "[::]:1", "5600", "a b:1"]],
        ("--advertise", "http://a:1", "URL"),
        ("--etcd-lease", "0", "from 1"),
    ],
)
def test_a_bad_value_is_refused_without_its_password(flag, text, message, capsys):
    with pytest.raises(SystemExit):
        parse([*POOL, f"{flag}={text}"])
    assert message in (error := capsys.readouterr().err)
    assert "secret" not in error


@pytest.mark.parametrize(
    ("text", "address"),
    [("gpu1", ("gpu1", 0)), ("10.0.0.1:7", ("10.0.0.1", 7)), ("[::1]", ("::1", 0))],
)
def test_an_advertised_address_needs_no_port(text, address):
    assert parse([*POOL, "--advertise", text]).advertise == Address(*address)
