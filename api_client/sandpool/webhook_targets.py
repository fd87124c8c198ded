"""Checks webhooks, mainly against SSRF. Producers do so at submission, and workers at each try."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from sandpool import judge0
from sandpool.errors import InvalidJob
from sandpool.models.job import Job
from sandpool.models.limits import Limits

Address = IPv4Address | IPv6Address

# IPv6 ranges whose last 32 bits are an IPv4 address that a gateway forwards to.
_EMBEDDED_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")))
# Clouds' own services, which `ipaddress` takes for public: Azure's, and Oracle's in some versions.
_CLOUD_INTERNAL = tuple(map(ip_network, ("168.63.129.16/32", "192.0.0.0/24")))
_FORMAT_CHECKS = {"judge0": judge0.check_callback}


def check_webhook_format(job: Job, limits: Limits) -> None:
    """Raise `InvalidJob` if the job's `webhook_format` could not carry its result."""
    if job.webhook_format:
        _FORMAT_CHECKS[job.webhook_format](job, limits)


def host_and_port(url: str) -> tuple[str, int]:
    """Raises `InvalidJob` unless this is an http or https URL."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        usable = host and url.isprintable() and not {" ", "\\"} & set(url) and parts.port != 0
        if usable and parts.scheme in ("http", "https"):
            return host, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise InvalidJob("webhook_url is not a URL; give one such as https://example.com/hooks.")


def is_public(address: Address) -> bool:
    """Whether the address is on the public internet, and not in the worker's own network."""
    if isinstance(address, IPv6Address):
        if any(address in network for network in _EMBEDDED_IPV4):
            return is_public(IPv4Address(int(address) & 0xFFFFFFFF))
        if address.sixtofour or address.teredo or address.is_site_local:
            return False
    if any(address in network for network in _CLOUD_INTERNAL):
        return False
    return address.is_global and not address.is_multicast and not address.is_reserved


def is_allowed(host: str, address: Address, allow: str) -> bool:
    """`allow` lists host names, addresses and networks, with commas between them."""
    return is_public(address) or any(
        _matches(entry, host, address) for entry in allow.lower().replace(",", " ").split()
    )


def _matches(entry: str, host: str, address: Address) -> bool:
    try:
        return address in ip_network(entry, strict=False)
    except ValueError:
        return entry.rstrip(".") == host.lower().rstrip(".")


def resolve_target(url: str, allow: str) -> list[str]:
    """The addresses to which `url` may be sent. Connect to these, and never resolve it again.

    Raises `InvalidJob` if there are only forbidden ones, and OSError if the name is unknown.
    """
    host, port = host_and_port(url)
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    allowed = [address for address in addresses if is_allowed(host, ip_address(address), allow)]
    if not allowed:
        raise InvalidJob(
            f"webhook_url leads to {addresses[0]}, a private, loopback or link-local address; to "
            f"permit it, add {host} to SANDPOOL_WEBHOOK_ALLOW on the workers."
        )
    return allowed
