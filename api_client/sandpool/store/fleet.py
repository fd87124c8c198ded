"""Which workers are alive, and what they publish for producers."""

import base64
import os
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from sandpool.errors import RedisUnavailable
from sandpool.models.base import Frozen
from sandpool.models.reports import QueueDepth, WorkerInfo
from sandpool.models.runtime import RuntimeInfo
from sandpool.settings import Settings
from sandpool.store.commands import Operation, ReadInfo, call
from sandpool.store.queues import TIERS, parse_queue


class QueuePolicy(Frozen):
    """The settings that an operator gives the workers, and that producers apply."""

    result_ttl_s: float
    max_queued: int
    webhook_allow: str


@dataclass(frozen=True)
class FleetConfig:
    policy: QueuePolicy
    runtimes: dict[str, RuntimeInfo]
    """Empty until a worker has started."""


@dataclass(frozen=True)
class QueueSnapshot:
    now_ms: int
    queued: int
    running: int
    failed: int
    queues: list[QueueDepth]
    oldest_id: str | None


def publish(settings: Settings, runtimes: Iterable[RuntimeInfo]) -> Operation[None]:
    """Announce a worker's policy and runtimes. They stay when it has gone."""
    secret = settings.webhook_secret
    yield from call("publish_replicas", settings.redis_replicas)
    yield from call(
        "publish",
        _policy_of(settings, {}).model_dump_json(),
        *((secret.get_secret_value(), 1) if secret else (_new_secret(), 0)),
        *(part for runtime in runtimes for part in (runtime.name, runtime.model_dump_json())),
    )


def published(settings: Settings) -> Operation[FleetConfig]:
    """What the workers have announced, under whatever `settings` gives itself."""
    policy, described = yield from call("published")
    theirs = QueuePolicy.model_validate_json(policy).model_dump() if policy else {}
    runtimes = sorted(map(RuntimeInfo.model_validate_json, described), key=lambda info: info.name)
    return FleetConfig(_policy_of(settings, theirs), {info.name: info for info in runtimes})


def _policy_of(settings: Settings, theirs: dict[str, Any]) -> QueuePolicy:
    own = {name: getattr(settings, name) for name in QueuePolicy.model_fields}
    given = {name: value for name, value in own.items() if name in settings.model_fields_set}
    return QueuePolicy(**{**own, **theirs, **given})


def webhook_secret(settings: Settings) -> Operation[str]:
    """The configured secret, else the installation's own."""
    if settings.webhook_secret:
        return settings.webhook_secret.get_secret_value()
    return str((yield from call("constant", "webhook_secret", _new_secret())).decode())


def _new_secret() -> str:
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()


def installation_id() -> Operation[str]:
    """What tells this installation's containers from others on the same daemon."""
    return str((yield from call("constant", "installation", uuid.uuid4().hex[:16])).decode())


def check_primary() -> Operation[None]:
    """Raises unless Redis is a primary that sandpool can use."""
    yield from call("check_primary")


def beat(worker: WorkerInfo) -> Operation[bool]:
    """Say that the worker lives. Returns True if Redis did not know it."""
    return bool((yield from call("beat", worker.name, worker.model_dump_json())))


def leave(name: str) -> Operation[None]:
    yield from call("leave", name)


def workers() -> Operation[list[WorkerInfo]]:
    found = []
    for described in (yield from call("workers")):
        try:
            found.append(WorkerInfo.model_validate_json(described))
        except ValidationError:
            continue  # A later release's worker, in a state that this one has no word for.
    return sorted(found, key=lambda worker: worker.name)


def worker_names() -> Operation[set[str]]:
    """Every worker that no reaper has given up on."""
    return {name.decode() for name in (yield from call("worker_names"))}


def overview() -> Operation[QueueSnapshot]:
    now_ms, queued, running, failed, depths, oldest = yield from call("overview")
    named: Counter[tuple[str, str]] = Counter()
    for queue, jobs in depths:  # Each format has a queue of its own.
        named[parse_queue(queue.decode())] += jobs
    queues = [
        QueueDepth(priority=tier, runtime=runtime, jobs=jobs)
        for tier in TIERS
        for (its_tier, runtime), jobs in sorted(named.items())
        if its_tier == tier
    ]
    return QueueSnapshot(
        now_ms, queued, running, failed, queues, oldest[0].decode() if oldest else None
    )


def redis_warnings() -> Operation[list[str]]:
    """What in Redis's own configuration could lose accepted jobs."""
    try:
        info = {**(yield ReadInfo("memory")), **(yield ReadInfo("persistence"))}
    except RedisUnavailable:
        return []  # Hosted services may forbid INFO.
    warnings = []
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        warnings.append(
            f"Redis is set to evict keys ({policy}), which can lose jobs and results; "
            "set `maxmemory-policy noeviction`."
        )
    if info.get("aof_enabled") == 0:
        warnings.append(
            "Redis keeps no append-only file, so a restart loses recent jobs; set `appendonly yes`."
        )
    return warnings
