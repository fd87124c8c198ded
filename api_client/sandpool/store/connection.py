"""Carries out steps against Redis, from threads or from an event loop."""

import asyncio
import functools
import sys
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import redis
import redis.asyncio
from redis import exceptions

from sandpool.errors import ConfigError, QueueFull, RedisUnavailable, SandpoolError
from sandpool.settings import Settings
from sandpool.store.address import redis_url, without_secrets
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
_PASSING = ("BUSY", "MASTERDOWN", "MISCONF", "TRYAGAIN")
_RETRY_EVERY_S = 0.1
_SLOW_CONNECTS = 3
"""Tried again whatever the time: a burst can stall an event loop for longer than the timeout."""


@functools.cache
def lua_source() -> str:
    folder = files("sandpool.store") / "lua"
    parts = [(folder / f"{name}.lua").read_text("utf-8") for name in _LUA_FILES.split()]
    return "\n".join([*parts, "return ops[ARGV[1]]()"])


class _Base:
    """All that the two connections share. Neither connects before its first step."""

    def __init__(self, settings: Settings) -> None:
        self._url = redis_url(settings)
        self._configured = settings.redis_url is not None
        self._prefix = f"{settings.namespace}:"
        self._has_answered = False

    def _open(self, open_url: Callable[..., T]) -> T:
        try:
            return open_url(self._url, **_OPTIONS)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"SANDPOOL_REDIS_URL is wrong: {error}") from None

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
                if not (hopeful and patient and _may_pass(error)):
                    raise self._translate(error) from error
                yield Pause(_RETRY_EVERY_S)
            else:
                self._has_answered = True
                return reply

    def _translate(self, error: Exception) -> SandpoolError:
        where = without_secrets(self._url)
        if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error):
            return QueueFull(
                "Redis is out of memory and takes no new job; try again when the workers have "
                "caught up, raise its maxmemory, or lower SANDPOOL_RESULT_TTL_S.",
                retry_after_s=5,
            )
        if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
            return RedisUnavailable(
                f"Redis at {where} refused the login; put the right password in "
                "SANDPOOL_REDIS_URL, as in redis://:PASSWORD@host:6379/0."
            )
        detail = str(error).rstrip(".")[:200]
        if isinstance(error, exceptions.ResponseError):
            return RedisUnavailable(f"Redis at {where} refused a command ({detail}); see its log.")
        if not self._configured:
            return RedisUnavailable(
                "No sandpool is running for this user; start `sandpool up`, set "
                "SANDPOOL_REDIS_URL, or use `Client.local()`."
            )
        return RedisUnavailable(
            f"Redis does not answer at {where} ({detail}); start it, or correct SANDPOOL_REDIS_URL."
        )


def _may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return False
    if isinstance(error, exceptions.ResponseError):
        return isinstance(error, exceptions.ReadOnlyError) or str(error).startswith(_PASSING)
    return True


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
