"""Opens redis-py's connection pools, checks each new connection, and sends single commands."""

import functools
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import redis
import redis.asyncio
from redis import exceptions

from sandpool.errors import ConfigError
from sandpool.store.commands import ReadInfo, ReadStream, ScriptCall, as_fields
from sandpool.store.connection.errors import Demoted, WrongMode
from sandpool.store.connection.primary import Route
from sandpool.store.connection.replication import Confirmation
from sandpool.store.scripts import script_for

CONNECT_TIMEOUT_S = 2
_OPTIONS: dict[str, Any] = {
    "socket_timeout": 5,  # Blocking reads come in slices well below this.
    "socket_connect_timeout": CONNECT_TIMEOUT_S,
    "max_connections": 100_000,  # Each waiting caller holds one.
    "protocol": 2,
}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


RedisCommand = ScriptCall | ReadStream | ReadInfo


@dataclass(frozen=True, slots=True)
class RedisRequest:
    """A command for Redis, and how it is to be sent."""

    command: RedisCommand
    route: Route
    """The route when the request was made. If that has changed, the new one is used."""
    prefix: str
    owner: str
    confirmation: Confirmation | None = None
    with_source: bool = False
    """Use EVAL after a NOSCRIPT error. Outside a pipeline, redis-py does so by itself."""


class Pool:
    """A sync or async client for one route, with the Lua scripts."""

    def __init__(self, client: Any, route: Route) -> None:
        self.client = client
        self.route = route
        self._script = functools.cache(lambda name: client.register_script(script_for(name)))

    def send(self, request: RedisRequest) -> Any:
        """The reply from a sync client, or an awaitable of it from an async one.

        With a confirmation, it is the list of the pipeline's replies.
        """
        command, prefix, confirmation = request.command, request.prefix, request.confirmation
        if isinstance(command, ReadInfo):
            return self.client.info(command.section)
        target = self.client.pipeline(transaction=False) if confirmation else self.client
        if isinstance(command, ReadStream):
            wait_ms = max(1, round(command.wait_s * 1000))
            positions = (command.key, command.after), *command.others
            streams = {prefix + key: after for key, after in positions}
            reply = target.xread(streams, command.count, wait_ms)
        else:
            script = self._script(command.operation)
            args = (command.operation, prefix, request.owner, *command.encoded)
            if not confirmation:
                reply = script(args=args)
            elif request.with_source:
                reply = target.eval(script.script, 0, *args)
            else:
                reply = target.evalsha(script.sha, 0, *args)
        if not confirmation:
            return reply
        confirmation.add_to(target)
        return target.execute(raise_on_error=False)

    def close_idle(self) -> Any:
        """Returns an awaitable, for an async client."""
        return self.client.connection_pool.disconnect(inuse_connections=False)


def open_client(url: str, *, needs_primary: bool, is_async: bool = False) -> Any:
    """A redis-py client that has not connected yet. Raises `ConfigError`."""
    on_connect = functools.partial(greet_async if is_async else greet, needs_primary=needs_primary)
    from_url: Any = redis.asyncio.Redis.from_url if is_async else redis.Redis.from_url
    try:
        client = from_url(url, redis_connect_func=on_connect, **_OPTIONS)
        _check_options(client.connection_pool)
    except (ValueError, TypeError, exceptions.RedisError) as error:
        raise ConfigError(f"SANDPOOL_REDIS_URL is wrong: {error}") from None
    return client


def _check_options(pool: Any) -> None:
    """Check the URL's options now, since redis-py would raise obscure errors as it connects."""
    options = pool.connection_kwargs
    try:
        pool.connection_class(**options)
    except TypeError as error:
        detail = str(error).rpartition("() ")[2]
        if any(f"'{name}'" in detail and "@" in f"{name}{options[name]}" for name in options):
            raise ValueError("it has an @ after its host; percent-encode a password.") from None
        raise ValueError(
            f"redis-py {detail}; check its spelling, and use rediss:// with ssl_ options."
        ) from None
    for name in _TLS_FILES:
        if name in options and not os.access(options[name], os.R_OK):
            raise ValueError(f"{options[name]} cannot be read; correct {name}.")


def greet(connection: Any, *, needs_primary: bool) -> None:
    """A `redis_connect_func` that checks mode and role with HELLO, which no ACL can forbid."""
    connection.on_connect()
    connection.send_command("HELLO", check_health=False)
    with suppress(exceptions.ResponseError):  # A proxy, or a Redis before 6.2, does not say.
        _check_hello(connection.read_response(), needs_primary)


async def greet_async(connection: Any, *, needs_primary: bool) -> None:
    await connection.on_connect()
    await connection.send_command("HELLO", check_health=False)
    with suppress(exceptions.ResponseError):
        _check_hello(await connection.read_response(), needs_primary)


def _check_hello(reply: Any, needs_primary: bool) -> None:
    facts = as_fields([*chain(*reply.items())] if isinstance(reply, dict) else reply)
    if facts.get("mode") in ("cluster", "sentinel"):
        raise WrongMode(facts["mode"])
    if needs_primary and facts.get("role") == "replica":
        raise Demoted("The server is a replica.")
