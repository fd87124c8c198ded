"""Runs operations against Redis, from threads or from an event loop, retrying through outages."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import redis
import redis.asyncio
from redis import exceptions

from sandpool.settings import Settings
from sandpool.store.address import redis_url
from sandpool.store.commands import (
    Blocking,
    Command,
    Computation,
    Operation,
    Pause,
    ScriptCall,
    T,
    intercept,
    script_call,
)
from sandpool.store.connection.errors import TooFewReplicas, is_demotion, may_pass, translate
from sandpool.store.connection.pool import (
    CONNECT_TIMEOUT_S,
    Pool,
    RedisCommand,
    RedisRequest,
    open_client,
)
from sandpool.store.connection.primary import Route, primary_of
from sandpool.store.connection.replication import Confirmation, needs_confirmation
from sandpool.threads import in_own_thread, in_owners_thread

_RETRY_EVERY_S = 0.1
_SLOW_CONNECTS = 3
"""Connect timeouts that are always retried, since a burst can stall an event loop that long."""
_POLICY_FRESH_FOR_S = 5

_Action = RedisRequest | Blocking | Pause
_Actions = Generator[_Action, Any, T]


class _BaseConnection:
    """The retry and replication logic of both connections. Neither connects until it is used."""

    def __init__(self, settings: Settings) -> None:
        self._url = redis_url(settings)
        self._configured = settings.redis_url is not None
        self._prefix = f"{settings.namespace}:"
        self._has_answered = False
        self._primary = primary_of(self._url)
        self._replicas = settings.redis_replicas
        is_own = "redis_replicas" in settings.model_fields_set
        self._replicas_fresh_until = math.inf if is_own else -math.inf

    def _with_retries(self, retry_for_s: float, owner: str, command: Command) -> _Actions[Any]:
        """Perform a command, retrying for up to `retry_for_s`. Translates redis-py's errors."""
        if isinstance(command, Blocking | Pause):
            return (yield command)
        give_up_at = time.monotonic() + retry_for_s
        slow_connects = _SLOW_CONNECTS if retry_for_s >= CONNECT_TIMEOUT_S else 0
        while True:
            try:
                return (yield from self._try(command, owner))
            except (exceptions.RedisError, OSError) as error:
                is_slow = slow_connects > 0 and "Timeout connecting" in str(error)
                slow_connects -= is_slow
                may_retry = is_slow or time.monotonic() < give_up_at
                if not (may_retry and self._is_outage(error)):
                    raise translate(error, self._url, configured=self._configured) from error
                yield Pause(_RETRY_EVERY_S)

    def _is_outage(self, error: Exception) -> bool:
        """A Redis that has never answered is more likely a wrong address than an outage."""
        was_reachable = (
            self._has_answered
            or (self._primary.has_sentinels and self._primary.is_known)
            or isinstance(error, exceptions.BusyLoadingError | TooFewReplicas)
            or is_demotion(error)
        )
        return was_reachable and may_pass(error)

    def _try(self, command: RedisCommand, owner: str) -> _Actions[Any]:
        if self._primary.claim_lookup():
            yield Blocking(self._primary.look_up, open_ended=True)
        replicas = (yield from self._wanted_replicas()) if needs_confirmation(command) else 0
        if not replicas:
            return (yield from self._exchange(command, owner))
        confirmation = Confirmation(f"{self._prefix}replicated", replicas)
        if isinstance(command, ScriptCall) and command.operation == "submit":
            # While replicas are missing, a submit is refused before it has queued anything.
            yield from self._exchange(script_call("check_primary"), owner, confirmation)
        return (yield from self._exchange(command, owner, confirmation))

    def _wanted_replicas(self) -> _Actions[int]:
        """This process's own setting, else what the workers have published."""
        if time.monotonic() >= self._replicas_fresh_until:
            self._replicas = int((yield from self._exchange(script_call("replicas"))))
            self._replicas_fresh_until = time.monotonic() + _POLICY_FRESH_FOR_S
        return self._replicas

    def _exchange(
        self, command: RedisCommand, owner: str = "", confirmation: Confirmation | None = None
    ) -> _Actions[Any]:
        request = RedisRequest(command, self._primary.route, self._prefix, owner, confirmation)
        try:
            reply = yield request
            if confirmation:
                if isinstance(reply[0], exceptions.NoScriptError):
                    reply = yield replace(request, with_source=True)
                reply = confirmation.reply_of(reply)
        except (exceptions.RedisError, OSError) as error:
            if is_demotion(error):
                self._primary.report_demotion(request.route)
            if may_pass(error):
                self._primary.report_failure()
            raise
        self._has_answered = True
        return reply


class Connection(_BaseConnection):
    """The blocking connection. Safe to share between threads, and to inherit through a fork."""

    def __init__(self, settings: Settings, client: redis.Redis | None = None) -> None:
        super().__init__(settings)
        self._given_client = client
        self._pool = self._open(self._primary.route)

    def run(self, operation: Operation[T], retry_for_s: float = 1, owner: str = "") -> T:
        """Run `operation`. With an `owner`, it sees only that owner's records."""
        actions = intercept(operation, partial(self._with_retries, retry_for_s, owner))
        try:
            command = next(actions)
            while True:
                try:
                    outcome = self._perform(command)
                except Exception as error:
                    command = actions.throw(error)
                else:
                    command = actions.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def close(self) -> None:
        self._pool.client.close()

    def _perform(self, command: _Action) -> Any:
        if isinstance(command, Blocking):
            return command.function()
        if isinstance(command, Pause):
            return time.sleep(command.seconds)
        pool = self._pool
        if pool.route is not self._primary.route:
            old, pool = pool, self._open(self._primary.route)
            self._pool = pool
            old.close_idle()
        try:
            return pool.send(command)
        finally:
            if pool is not self._pool:  # It was replaced while this connection was in use.
                pool.close_idle()

    def _open(self, route: Route) -> Pool:
        client = self._given_client or open_client(
            route.url, needs_primary=self._primary.has_sentinels
        )
        return Pool(client, route)


class AsyncConnection(_BaseConnection):
    """The asyncio connection. It works from any event loop, with a pool for each."""

    def __init__(
        self, settings: Settings, opener: Callable[[], redis.asyncio.Redis] | None = None
    ) -> None:
        super().__init__(settings)
        if self._primary.has_sentinels:  # Validate the options before a Sentinel is sent them.
            open_client(self._primary.route.url, needs_primary=True).close()
        self._opener = opener
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}

    async def run(self, operation: Operation[T], retry_for_s: float = 1, owner: str = "") -> T:
        actions = intercept(operation, partial(self._with_retries, retry_for_s, owner))
        try:
            command = next(actions)
            while True:
                try:
                    outcome = await self._perform(command)
                except Exception as error:
                    command = actions.throw(error)
                else:
                    command = actions.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def close(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.client.aclose()

    async def _perform(self, command: _Action) -> Any:
        if isinstance(command, Computation):
            return await in_owners_thread(command.owner, command.function)
        if isinstance(command, Blocking):
            return await (in_own_thread if command.open_ended else asyncio.to_thread)(
                command.function
            )
        if isinstance(command, Pause):
            return await asyncio.sleep(command.seconds)
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        try:
            return await self._send(command)
        finally:
            # Python 3.11's wait_for, which redis-py writes under, can swallow a cancellation.
            if (
                task
                and task.cancelling() > cancels
                and not isinstance(sys.exception(), asyncio.CancelledError)
            ):
                raise asyncio.CancelledError

    async def _send(self, request: RedisRequest) -> Any:
        loop = asyncio.get_running_loop()
        pool = old = self._pools.get(loop)
        if pool is None or pool.route is not self._primary.route:
            for ended in [other for other in list(self._pools) if other.is_closed()]:
                self._pools.pop(ended, None)
            pool = self._pools[loop] = self._open(self._primary.route)
            if old:
                await _close_idle(old)
        try:
            return await pool.send(request)
        finally:
            if pool is not self._pools.get(loop):  # Replaced while this connection was in use.
                await _close_idle(pool)

    def _open(self, route: Route) -> Pool:
        if self._opener:
            return Pool(self._opener(), route)
        client = open_client(route.url, needs_primary=self._primary.has_sentinels, is_async=True)
        return Pool(client, route)


async def _close_idle(pool: Pool) -> None:
    with suppress(exceptions.RedisError, OSError):  # Its server may be gone.
        await pool.close_idle()
