"""Keeps other websites from using the API through a visitor's browser."""

from ipaddress import ip_address

from fastapi import Request

from sandpool.http.config import Config, is_loopback
from sandpool.http.errors import Problem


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
        raise Problem(
            403, "cross_site", "Other websites may not call this API; call it from your backend."
        )


def check_host(request: Request, config: Config) -> None:
    """A website can point its own name at this server, and so pass as the same origin.

    It has no key, so this matters only where none is needed. Off loopback, other programs use
    names that we cannot know, so there it applies only to what is plainly a browser's request.
    """
    if config.owners or not (is_loopback(config.host) or "origin" in request.headers):
        return
    host = request.headers.get("host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name != "localhost" and not _is_address(name):
        raise Problem(
            403,
            "unknown_host",
            "Without keys, this server answers only to `localhost` and to its IP address; use "
            "one of those, or set SANDPOOL_API_KEYS.",
        )


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
