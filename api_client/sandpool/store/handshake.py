"""Checks each new connection: is this a kind of server that sandpool can use?"""

from contextlib import suppress
from typing import Any

from redis import exceptions


class WrongMode(exceptions.RedisError):
    """The server runs as `cluster` or `sentinel`, which is this error's text."""


class Demoted(exceptions.ConnectionError):
    """The server is a replica."""


def greet(connection: Any, *, needs_primary: bool) -> None:
    """A `redis_connect_func`. It asks with HELLO, which no ACL can forbid."""
    connection.on_connect()
    connection.send_command("HELLO", check_health=False)
    with suppress(exceptions.ResponseError):  # A proxy, or a Redis before 6.2, does not say.
        _check(connection.read_response(), needs_primary)


async def greet_async(connection: Any, *, needs_primary: bool) -> None:
    await connection.on_connect()
    await connection.send_command("HELLO", check_health=False)
    with suppress(exceptions.ResponseError):
        _check(await connection.read_response(), needs_primary)


def _check(reply: Any, needs_primary: bool) -> None:
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=False)
    facts = {_text(name): _text(value) for name, value in pairs}
    if facts.get("mode") in ("cluster", "sentinel"):
        raise WrongMode(facts["mode"])
    if needs_primary and facts.get("role") == "replica":
        raise Demoted("The server is a replica.")


def _text(value: object) -> object:
    return value.decode() if isinstance(value, bytes) else value
