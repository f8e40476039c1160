import pytest

from hostless.nic.address import Address


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("node-1:5600", "node-1:5600"),
        (" tcp://10.0.0.1:5600/\r\n", "10.0.0.1:5600"),
        ("5600", "127.0.0.1:5600"),
        (":0", "127.0.0.1:0"),
        ("[::1]:65535", "[::1]:65535"),
    ],
)
def test_an_address_is_read_as_typed(text, written):
    assert str(Address.parse(text)) == written
    assert Address.parse(written) == Address.parse(text)


@pytest.mark.parametrize(
    "text", ["", "node", "node:", "a:65536", "a:-1", "a:²", "::1", "http://a:1"]
)
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        Address.parse(text)


def test_localhost_means_ipv4_to_both_ends():
    assert Address("localhost", 1).resolve() == Address("127.0.0.1", 1)
