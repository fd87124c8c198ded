"""Blocks cross-site requests from browsers (CSRF and DNS rebinding)."""

from ipaddress import ip_address

from fastapi import Request

from sandpool.http.config import Config, is_loopback
from sandpool.http.errors import ApiError


def check_origin(request: Request) -> None:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        follows_link = headers.get("sec-fetch-dest") == "document" and request.method == "GET"
        allowed = site in ("same-origin", "none") or (
            follows_link and request.scope["path"] == "/docs"
        )
    else:  # An older browser, or plain HTTP to another machine.
        origin = headers.get("origin")
        allowed = origin is None or origin.partition("://")[2] == headers.get("host")
    if not allowed:
        raise ApiError(
            403, "cross_site", "Other websites may not call this API; call it from your backend."
        )


def check_host(request: Request, config: Config) -> None:
    """Block DNS rebinding. The attacker has no API key, so only a keyless request needs this.

    Off loopback, clients use host names that we cannot know, so only browsers are checked there.
    """
    if not (is_loopback(config.host) or "origin" in request.headers):
        return
    host = request.headers.get("host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name != "localhost" and not _is_address(name):
        raise ApiError(
            403,
            "unknown_host",
            "Without keys, this server answers only to `localhost` and to its IP address; use "
            "one of those, or make a key with `sandpool keys create`.",
        )


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
