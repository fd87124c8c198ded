"""Recovers the jobs of dead workers, and removes orphaned containers and expired blobs."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sandpool.errors import BlobStoreError
from sandpool.formatting import counted
from sandpool.logs import about_job
from sandpool.settings import BlobLocation
from sandpool.store import blobs, fleet, leases
from sandpool.store.connection import Connection
from sandpool_worker.metrics import Metrics
from sandpool_worker.periodic import PeriodicTask
from sandpool_worker.sandbox.interface import EngineError, SandboxProvider

logger = logging.getLogger(__name__)


@dataclass
class Reaper:
    """Periodic clean-up. Every worker runs it; no leader is needed, as each step is atomic."""

    _redis: Connection
    _provider: SandboxProvider
    _store: BlobLocation
    _metrics: Metrics
    _on_expiry: Callable[[str, str, str], None]

    def __post_init__(self) -> None:
        self._settled = False
        self.periodic_tasks = [
            PeriodicTask("reaper", 0.5, self._recover_jobs),
            PeriodicTask("search for orphans", 3, self._remove_orphans),
            PeriodicTask("blob collection", 30, self._collect_blobs),
        ]

    def _recover_jobs(self) -> None:
        self._settled = False
        result = self._redis.run(leases.reap(), 0)
        self._settled = result.settled
        for expired in result.expired:
            with about_job(expired.job_id, expired.owner):
                logger.warning("Its worker stopped answering; the job is now %s.", expired.status)
            self._metrics.ended(expired.runtime, expired.status)
            cause = f"{expired.runtime}: Its worker stopped answering."
            self._on_expiry(expired.task_id, expired.status, cause)
        for job_id in result.lost:
            with about_job(job_id):
                logger.warning("Its message was lost, and has been sent again.")
            self._metrics.resent.inc()

    def _remove_orphans(self) -> None:
        if self._settled:  # Just after an outage, live workers look dead.
            live_workers = self._redis.run(fleet.worker_names(), 0)
            with suppress(EngineError):  # The engine check reports it.
                if count := self._provider.remove_orphans(live_workers):
                    logger.info("Removed %s that no worker held.", counted(count, "container"))

    def _collect_blobs(self) -> None:
        try:
            storage = self._redis.run(blobs.find(self._store), 0)
            storage.sweep_staging()  # First, because it raises if this is the wrong store.
        except BlobStoreError:
            return  # The blob check reports this. It never tries a deletion, so those below do log.
        while self._redis.run(blobs.collect(storage), 0):
            pass
