"""Moves on the jobs, and removes the containers and blobs, that nobody else will."""

import logging
from collections.abc import Callable
from contextlib import suppress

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


class Reaper:
    """Every worker has one. They need no leader, since each finding is one step in Redis."""

    def __init__(
        self,
        redis: Connection,
        provider: SandboxProvider,
        store: BlobLocation,
        metrics: Metrics,
        on_lapse: Callable[[str, str, str], None],
    ) -> None:
        self._redis = redis
        self._provider = provider
        self._store = store
        self._metrics = metrics
        self._on_lapse = on_lapse
        self._settled = False
        self.periodic_tasks = [
            PeriodicTask("reaper", 0.5, self._move_jobs),
            PeriodicTask("search for orphans", 3, self._remove_orphans),
            PeriodicTask("blob collection", 30, self._collect_blobs),
        ]

    def _move_jobs(self) -> None:
        self._settled = False
        reaping = self._redis.run(leases.reap(), 0)
        self._settled = reaping.settled
        for lapse in reaping.expired:
            with about_job(lapse.job_id):
                logger.warning("Its worker stopped answering; the job is now %s.", lapse.status)
            self._metrics.ended(lapse.runtime, lapse.status)
            cause = f"{lapse.runtime}: Its worker stopped answering."
            self._on_lapse(lapse.task_id, lapse.status, cause)
        for job_id in reaping.lost:
            with about_job(job_id):
                logger.warning("Its message was lost, and has been sent again.")
            self._metrics.resent()

    def _remove_orphans(self) -> None:
        if self._settled:  # Just after an outage, live workers look dead.
            live_workers = self._redis.run(fleet.worker_names(), 0)
            with suppress(EngineError):  # The Docker check reports it.
                if count := self._provider.remove_orphans(live_workers):
                    logger.info("Removed %s that no worker held.", counted(count, "container"))

    def _collect_blobs(self) -> None:
        try:
            folder = self._redis.run(blobs.find(self._store), 0)
            folder.sweep_staging()  # First, since it raises if this is not the fleet's store.
        except BlobStoreError:
            return  # The blob check reports it. It deletes nothing, so a failure below is logged.
        while self._redis.run(blobs.collect(folder), 0):
            pass
