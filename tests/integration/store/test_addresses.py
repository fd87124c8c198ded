"""Rules about addresses, as pure functions. Nothing here opens a connection."""

from ipaddress import ip_address

import pytest

from sandpool import InvalidJob
from sandpool.store.address import without_secrets
from sandpool.webhook_targets import host_and_port, is_allowed

NEAR = """
    127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1
    255.255.255.255 168.63.129.16 192.0.0.192 198.18.0.1 :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254
    fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 ::10.0.0.1 64:ff9b::169.254.169.254
    64:ff9b:1::a00:1 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:3fff:fdd2
"""


@pytest.mark.parametrize("address", NEAR.split())
def test_a_webhook_may_not_go_near_the_worker(address):
    assert not is_allowed("hooks.example", ip_address(address), "")


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_a_webhook_may_go_to_a_public_address(address):
    assert is_allowed("hooks.example", ip_address(address), "")


@pytest.mark.parametrize(
    ("allow", "allowed"),
    [
        ("10.1.2.3", True),
        ("other, 10.0.0.0/8", True),
        ("Backend.Internal.", True),
        ("10.1.2.4,fd00::/8", False),
        ("internal", False),
    ],
)
def test_the_operator_allows_names_addresses_and_networks(allow, allowed):
    assert is_allowed("backend.internal", ip_address("10.1.2.3"), allow) == allowed


@pytest.mark.parametrize(
    "url",
    ["", "file:///x", "http://", "http://a:0", "http://a:x", "http://a b", "http://a\\@b", "a\n"],
)
def test_a_webhook_needs_an_http_url(url):
    with pytest.raises(InvalidJob, match="webhook_url"):
        host_and_port(url)


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:secret@host:6379/0",
        "redis://:12/secret@host:6379/0",
        "redis://:12#secret@host:6379/0",
        "redis://:12?secret@host:6379/0",
        "redis://host:6379/0?password=a@secret",
    ],
)
def test_messages_never_show_a_password(url):
    assert without_secrets(url) == "redis://host:6379/0"
