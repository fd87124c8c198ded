"""Carries out steps against Redis, from threads or from an event loop."""

import asyncio
import functools
import os
import sys
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any, TypeVar

import redis
import redis.asyncio
from redis import exceptions

from sandpool.errors import ConfigError
from sandpool.offloading import in_owners_thread
from sandpool.settings import Settings
from sandpool.store.address import redis_url
from sandpool.store.computation import Computation
from sandpool.store.failures import may_pass, translate
from sandpool.store.steps import Blocking, Call, Pause, ReadStream, Step, Steps, T
from sandpool.threads import in_own_thread

# Each uses only those before it.
_LUA_FILES = "prelude queue blobs files webhooks lifecycle submit reaper fleet sessions reading"
_OPTIONS: dict[str, Any] = {
    "socket_timeout": 5,  # Blocking reads come in slices well below this.
    "socket_connect_timeout": 2,
    "max_connections": 100_000,  # Each waiting caller holds one.
    "protocol": 2,
}
_RETRY_EVERY_S = 0.1
_SLOW_CONNECTS = 3
"""Tried again whatever the time: a burst can stall an event loop for longer than the timeout."""
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")

_Client = TypeVar("_Client", redis.Redis, redis.asyncio.Redis)


@functools.cache
def lua_source() -> str:
    folder = files("sandpool.store") / "lua"
    parts = [(folder / f"{name}.lua").read_text("utf-8") for name in _LUA_FILES.split()]
    return "\n".join([*parts, "return ops[ARGV[1]]()"])


def _check_options(pool: Any) -> None:
    """redis-py would find these faults only as it connects, and raise them as they come."""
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


class _Base:
    """All that the two connections share. Neither connects before its first step."""

    def __init__(self, settings: Settings) -> None:
        self._url = redis_url(settings)
        self._configured = settings.redis_url is not None
        self._prefix = f"{settings.namespace}:"
        self._has_answered = False

    def _open(self, open_url: Callable[..., _Client]) -> _Client:
        try:
            client = open_url(self._url, **_OPTIONS)
            _check_options(client.connection_pool)
        except (ValueError, TypeError, exceptions.RedisError) as error:
            raise ConfigError(f"SANDPOOL_REDIS_URL is wrong: {error}") from None
        return client

    def _send(self, client: Any, script: Any, step: Step) -> Any:
        """The reply from a sync client, or an awaitable of it from an async one."""
        if isinstance(step, Call):
            return script(args=(step.operation, self._prefix, step.owner, *step.args))
        if isinstance(step, ReadStream):
            wait_ms = max(1, round(step.wait_s * 1000))
            return client.xread({self._prefix + step.key: step.after}, step.count, wait_ms)
        assert not isinstance(step, Blocking | Pause)
        return client.info(step.section)

    def _guarded(self, steps: Steps[T], patience_s: float, owner: str) -> Steps[T]:
        """`steps`, riding out outages of up to `patience_s`, with redis-py's errors translated."""
        resume: Callable[[Any], Step] = steps.send
        outcome: Any = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if owner and isinstance(step, Call):
                step = Call(step.operation, step.args, owner)
            try:
                resume, outcome = steps.send, (yield from self._persist(step, patience_s))
            except Exception as error:
                resume, outcome = steps.throw, error

    def _persist(self, step: Step, patience_s: float) -> Steps[Any]:
        if isinstance(step, Blocking | Pause):
            return (yield step)
        give_up_at = time.monotonic() + patience_s
        excuses = _SLOW_CONNECTS if patience_s >= _OPTIONS["socket_connect_timeout"] else 0
        while True:
            try:
                reply = yield step
            except (exceptions.RedisError, OSError) as error:
                # A Redis that has never answered is more likely a wrong address than an outage.
                hopeful = self._has_answered or isinstance(error, exceptions.BusyLoadingError)
                excused = excuses > 0 and "Timeout connecting" in str(error)
                excuses -= excused
                patient = excused or time.monotonic() < give_up_at
                if not (hopeful and patient and may_pass(error)):
                    raise translate(error, self._url, configured=self._configured) from error
                yield Pause(_RETRY_EVERY_S)
            else:
                self._has_answered = True
                return reply


class Connection(_Base):
    """Safe to share between threads, and to inherit through a fork."""

    def __init__(self, settings: Settings, client: redis.Redis | None = None) -> None:
        super().__init__(settings)
        self._client = client or self._open(redis.Redis.from_url)
        self._script = self._client.register_script(lua_source())

    def run(self, steps: Steps[T], patience_s: float = 1, owner: str = "") -> T:
        guarded = self._guarded(steps, patience_s, owner)
        try:
            step = next(guarded)
            while True:
                try:
                    outcome = self._perform(step)
                except Exception as error:
                    step = guarded.throw(error)
                else:
                    step = guarded.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def close(self) -> None:
        self._client.close()

    def _perform(self, step: Step) -> Any:
        if isinstance(step, Blocking):
            return step.function()
        if isinstance(step, Pause):
            return time.sleep(step.seconds)
        return self._send(self._client, self._script, step)


class AsyncConnection(_Base):
    """Works from any event loop, with a pool for each."""

    def __init__(
        self, settings: Settings, opener: Callable[[], redis.asyncio.Redis] | None = None
    ) -> None:
        super().__init__(settings)
        self._opener = opener or (lambda: self._open(redis.asyncio.Redis.from_url))
        self._pools: dict[asyncio.AbstractEventLoop, tuple[redis.asyncio.Redis, Any]] = {}

    async def run(self, steps: Steps[T], patience_s: float = 1, owner: str = "") -> T:
        guarded = self._guarded(steps, patience_s, owner)
        try:
            step = next(guarded)
            while True:
                try:
                    outcome = await self._perform(step)
                except Exception as error:
                    step = guarded.throw(error)
                else:
                    step = guarded.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def close(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool[0].aclose()

    async def _perform(self, step: Step) -> Any:
        if isinstance(step, Computation):
            return await in_owners_thread(step.owner, step.function)
        if isinstance(step, Blocking):
            return await (in_own_thread if step.open_ended else asyncio.to_thread)(step.function)
        if isinstance(step, Pause):
            return await asyncio.sleep(step.seconds)
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        try:
            return await self._send(*self._pool(), step)
        finally:
            # Python 3.11's wait_for, which redis-py writes under, can swallow a cancellation.
            if (
                task
                and task.cancelling() > cancels
                and not isinstance(sys.exception(), asyncio.CancelledError)
            ):
                raise asyncio.CancelledError

    def _pool(self) -> tuple[redis.asyncio.Redis, Any]:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for ended in [other for other in list(self._pools) if other.is_closed()]:
                self._pools.pop(ended, None)
            client = self._opener()
            self._pools[loop] = client, client.register_script(lua_source())
        return self._pools[loop]
