"""Looks at Docker, the images, Redis and the blob store, without running a job."""

import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from sandpool.discovery import has_shared_queue
from sandpool.errors import SandpoolError
from sandpool.formatting import counted
from sandpool.models.runtime import Runtime
from sandpool.settings import Settings
from sandpool.store import blobs, fleet
from sandpool.store.address import redis_url, without_secrets
from sandpool.store.connection import Connection
from sandpool_worker.doctor.finding import Finding, from_message
from sandpool_worker.engines.docker.engine import Daemon
from sandpool_worker.images import find_image

_STALE_AFTER_DAYS = 30


def check_docker(daemon: Daemon) -> Iterator[Finding]:
    version, host = daemon.api.version()["Version"], daemon.host
    yield Finding("Docker", "ok", f"Version {version}, {host.cpus} cores, {host.memory_mb} MB.")
    for warning in host.warnings:
        yield from_message("Docker", "warn", warning)


def check_images(daemon: Daemon, runtimes: Mapping[str, Runtime]) -> Iterator[Finding]:
    for name, runtime in runtimes.items():
        image = find_image(daemon.api, runtime)
        yield describe_image(name, datetime.now(UTC) - image.created_at if image else None)


def describe_image(name: str, age: timedelta | None) -> Finding:
    check = f"image {name}"
    if age is None:
        return Finding(check, "note", "Not built.", f"Run `sandpool build {name}` to use it.")
    detail = f"Its packages are {counted(age.days, 'day')} old."
    if age.days <= _STALE_AFTER_DAYS:
        return Finding(check, "ok", detail)
    return Finding(check, "warn", detail, f"Run `sandpool build --refresh {name}`.")


def check_stores(settings: Settings) -> Iterator[Finding]:
    if not has_shared_queue(settings):
        yield _embedded_redis()
        yield Finding("blob store", "note", "None is in use; an embedded stack makes its own.")
        return
    redis = Connection(settings)
    try:
        redis.run(fleet.overview())  # It fails on a replica, and with too few replicas.
        workers = redis.run(fleet.workers())
    except SandpoolError as error:
        yield from_message("Redis", "fail", error)
        yield Finding("blob store", "note", "Not checked, since Redis says which one is in use.")
        return
    where = without_secrets(redis_url(settings))
    yield Finding("Redis", "ok", f"Answers at {where}. Live workers: {len(workers)}.")
    for warning in redis.run(fleet.redis_warnings()):
        yield from_message("Redis", "warn", warning)
    try:
        redis.run(blobs.find(settings.blob_store)).check_writable()
    except SandpoolError as error:
        yield from_message("blob store", "fail", error)
    else:
        yield Finding("blob store", "ok", f"{settings.blob_store} is this Redis's, and writable.")


def _embedded_redis() -> Finding:
    if shutil.which("redis-server") or shutil.which("valkey-server"):
        return Finding("Redis", "ok", "None is configured, so commands start their own.")
    return Finding(
        "Redis",
        "warn",
        "None is configured or installed, so jobs are kept in memory only.",
        "Install redis-server, or set SANDPOOL_REDIS_URL.",
    )
