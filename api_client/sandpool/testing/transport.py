"""The fake transport: the Redis transport on an in-memory Redis, with a scripted worker."""

import atexit
import functools
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import fakeredis

from sandpool.errors import InvalidJob, SessionRefused
from sandpool.models.job import Job
from sandpool.models.runtime import RuntimeInfo
from sandpool.settings import load_settings
from sandpool.store.blobs.filesystem import FilesystemBlobs
from sandpool.store.commands import Operation, call
from sandpool.store.connection import AsyncConnection, Connection
from sandpool.testing.script import Script
from sandpool.testing.worker import FakeWorker
from sandpool.transport.base import SessionOptions, as_job
from sandpool.transport.redis import RedisTransport
from sandpool.transport.redis.sessions import RedisSession
from sandpool.webhook_targets import host_and_port, is_allowed

_BLOB_MARKER = "sandpool-fake"


class FakeTransport(RedisTransport):
    """A `RedisTransport` that hands each new job to a `FakeWorker`, and uses no network."""

    def __init__(self, script: Script, hold: bool, runtimes: str | os.PathLike[str] | None) -> None:
        settings = load_settings(
            redis_url="redis://fake",
            redis_replicas=0,
            blob_url=_blob_directory(),
            namespace="fake",
            runtimes=runtimes,
        )
        super().__init__(settings)
        self.server = fakeredis.FakeServer()
        self._connection = Connection(settings, fakeredis.FakeRedis(server=self.server, protocol=2))
        self._connection.run(call("blob_marker", id=_BLOB_MARKER, place=str(_blob_directory())))
        self.worker = FakeWorker(settings, self._connection, script, hold)

    def driver(self) -> Connection:
        return self._connection

    def async_driver(self) -> AsyncConnection:
        opener = functools.partial(fakeredis.FakeAsyncRedis, server=self.server, protocol=2)
        return AsyncConnection(self.settings, opener)

    def submit(self, job: Job | str, fields: Mapping[str, Any]) -> Operation[str]:
        job = as_job(job, fields)
        job_id = yield from super().submit(job, {})
        self.worker.receive({job_id: job})
        return job_id

    def submit_batch(
        self, batch: Sequence[Job | str], webhook_url: str | None, idempotency_key: str | None
    ) -> Operation[str]:
        jobs = [as_job(job, {}) for job in batch]
        batch_id = yield from super().submit_batch(jobs, webhook_url, idempotency_key)
        self.worker.receive(dict(zip((yield from self.batch_jobs(batch_id)), jobs, strict=True)))
        return batch_id

    def retry(self, job_id: str) -> Operation[str]:
        new_id = yield from super().retry(job_id)
        self.worker.receive({new_id: self.worker.jobs[job_id]})
        return new_id

    def cancel(self, job_ids: Sequence[str]) -> Operation[int]:
        count = yield from super().cancel(job_ids)
        self.worker.catch_up()
        return count

    def session(self, session_id: str | None, options: SessionOptions) -> RedisSession:
        return _RefusedSession(self, session_id, options)

    def on_idle(self) -> Operation[None]:
        self.worker.catch_up()
        yield from ()

    def check_webhook(self, url: str, allow: str) -> Operation[None]:
        """Without a DNS lookup: every name but `localhost` counts as public."""
        host, _ = host_and_port(url)
        try:
            address = ip_address("127.0.0.1" if host == "localhost" else host)
        except ValueError:
            return
        if not is_allowed(host, address, allow):
            raise InvalidJob(
                f"webhook_url leads to {address}, a private, loopback or link-local address; to "
                f"permit it, add {host} to SANDPOOL_WEBHOOK_ALLOW."
            )
        yield from ()


class _RefusedSession(RedisSession):
    def _open(self, runtime: RuntimeInfo) -> Operation[None]:
        raise SessionRefused("A fake has no sessions; test those on `Client.local()`.")


@functools.cache
def _blob_directory() -> Path:
    """One for the process, so that a fake is cheap to make and a result's files outlive it."""
    directory = Path(tempfile.mkdtemp(prefix="sandpool-fake-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    FilesystemBlobs(directory, _BLOB_MARKER).create()
    return directory
