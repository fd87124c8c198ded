"""Workers' heartbeats, the configuration that they publish, and the state of the queues."""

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
from sandpool.store.commands import Operation, ReadInfo, as_fields, call
from sandpool.store.owners import Ceilings
from sandpool.store.queues import TIERS, parse_queue


class QueuePolicy(Frozen):
    """The settings that an operator gives the workers, and that producers apply."""

    result_ttl_s: float
    max_queued: int
    webhook_allow: str


@dataclass(frozen=True)
class FleetConfig:
    """What workers publish for producers."""

    policy: QueuePolicy
    runtimes: dict[str, RuntimeInfo]
    """Empty until a worker has started."""


@dataclass(frozen=True)
class QueueSnapshot:
    """Job counts and queue depths at one instant."""

    now_ms: int
    queued: int
    running: int
    failed: int
    queues: list[QueueDepth]
    released: set[tuple[str, str]]
    """Each tier and runtime that has a job which a worker could take now."""
    oldest_id: str | None


def publish(settings: Settings, runtimes: Iterable[RuntimeInfo]) -> Operation[None]:
    """Announce a worker's policy and runtimes. They stay when it has gone."""
    secret = settings.webhook_secret
    yield from call(
        "publish",
        policy=_policy_of(settings, {}).model_dump_json(),
        replicas=settings.redis_replicas or "",
        secret=secret.get_secret_value() if secret else new_secret(),
        replace_secret=bool(secret),
        runtimes=[{"name": each.name, "info": each.model_dump_json()} for each in runtimes],
    )


def published(settings: Settings) -> Operation[tuple[FleetConfig, Ceilings]]:
    """What the workers have published, and the caller's ceilings.

    Values that are set in `settings` take precedence.
    """
    policy, described, ceilings = yield from call("published")
    theirs = QueuePolicy.model_validate_json(policy).model_dump() if policy else {}
    runtimes = sorted(map(RuntimeInfo.model_validate_json, described), key=lambda info: info.name)
    config = FleetConfig(_policy_of(settings, theirs), {info.name: info for info in runtimes})
    return config, Ceilings(ceilings.decode())


def _policy_of(settings: Settings, theirs: dict[str, Any]) -> QueuePolicy:
    own = {name: getattr(settings, name) for name in QueuePolicy.model_fields}
    given = {name: value for name, value in own.items() if name in settings.model_fields_set}
    return QueuePolicy(**{**own, **theirs, **given})


def webhook_secret(settings: Settings) -> Operation[str]:
    """The configured secret, else the installation's own."""
    if settings.webhook_secret:
        return settings.webhook_secret.get_secret_value()
    return (yield from _constant("webhook_secret", new_secret()))


def new_secret() -> str:
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()


def installation_id() -> Operation[str]:
    """The id that tells this installation's containers from others on the same daemon."""
    return _constant("installation", uuid.uuid4().hex[:16])


def _constant(name: str, initial: str) -> Operation[str]:
    return str((yield from call("constant", name=name, initial=initial)).decode())


def check_primary() -> Operation[None]:
    """Raises unless Redis is a primary that sandpool can use."""
    yield from call("check_primary")


def beat(worker: WorkerInfo) -> Operation[bool]:
    """Record a heartbeat. Returns True if Redis did not know it."""
    return bool((yield from call("beat", name=worker.name, info=worker.model_dump_json())))


def leave(name: str) -> Operation[None]:
    yield from call("leave", name=name)


def workers() -> Operation[list[WorkerInfo]]:
    found = []
    for described in (yield from call("workers")):
        try:
            found.append(WorkerInfo.model_validate_json(described))
        except ValidationError:
            continue  # A later release's worker, in a state that this release does not know.
    return sorted(found, key=lambda worker: worker.name)


def worker_names() -> Operation[set[str]]:
    """Every worker that no reaper has given up on."""
    return {name.decode() for name in (yield from call("worker_names"))}


def overview() -> Operation[QueueSnapshot]:
    fields = as_fields((yield from call("overview")))
    named: Counter[tuple[str, str]] = Counter()
    for queue, jobs, _ in fields["queues"]:  # Each format has a queue of its own.
        named[parse_queue(queue.decode())] += jobs
    queues = [
        QueueDepth(priority=tier, runtime=runtime, jobs=jobs)
        for tier in TIERS
        for (its_tier, runtime), jobs in sorted(named.items())
        if its_tier == tier
    ]
    released = {parse_queue(queue.decode()) for queue, _, count in fields["queues"] if count}
    fields.update(queues=queues, released=released, oldest_id=fields["oldest_id"] or None)
    return QueueSnapshot(**fields)


def redis_warnings() -> Operation[list[str]]:
    """Warnings about Redis settings that could lose accepted jobs."""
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
