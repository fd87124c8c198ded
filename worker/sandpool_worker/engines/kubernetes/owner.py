"""The object that owns a worker's pods, and that Kubernetes deletes when the worker dies.

The worker's own pod cannot be that owner, since an owner must be in the same namespace. So each
worker makes a Job that runs nothing, and keeps putting off its deadline. Once that passes, the Job
fails and is deleted, and the garbage collector deletes its pods. No other worker is needed.
"""

import logging
import math
import secrets
import threading
import time
from contextlib import suppress

from sandpool_worker.engines.kubernetes.api import Api, Object, Refused
from sandpool_worker.engines.kubernetes.config import owner_manifest
from sandpool_worker.engines.kubernetes.status import condition
from sandpool_worker.sandbox.engine import WorkerLabels
from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

DEADLINE_S = 60
_RENEW_EVERY_S = 10


class OwnerJob:
    """A Job that exists from the first `reference` until `close`, and is replaced if it is lost."""

    def __init__(self, api: Api, labels: WorkerLabels | None) -> None:
        self._api = api
        self._labels = labels
        self._job: Object | None = None
        self._created_at = self._renewed_at = 0.0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_renewing, name="owner renewal", daemon=True).start()

    def reference(self) -> Object:
        """A pod's owner reference. Raises `EngineError`."""
        with self._lock:
            if self._closed.is_set():
                raise EngineError("The worker is stopping.")
            if time.monotonic() > self._renewed_at + 2 * _RENEW_EVERY_S:
                self._renew()  # After an outage or a pause, it may be gone.
            metadata = (self._job or self._create())["metadata"]
        identity = {"name": metadata["name"], "uid": metadata["uid"]}
        return {"apiVersion": "batch/v1", "kind": "Job", **identity}

    def doubt(self) -> None:
        """Have the next `reference` check that the Job still exists."""
        self._renewed_at = float("-inf")

    def close(self) -> None:
        """Delete it, and so its pods. If that fails, its deadline does."""
        self._closed.set()
        with self._lock, suppress(EngineError):
            if self._job:
                self._api.delete("delete the sandboxes' owner", self._path())

    def _create(self) -> Object:
        manifest = owner_manifest(f"worker-{secrets.token_hex(6)}", self._labels, DEADLINE_S)
        self._created_at = self._renewed_at = time.monotonic()
        self._job = self._api.create("create the sandboxes' owner, a Job", self._api.jobs, manifest)
        return self._job

    def _keep_renewing(self) -> None:
        while not self._closed.wait(_RENEW_EVERY_S):
            with self._lock, suppress(EngineError):  # The engine's own check reports an outage.
                self._renew()

    def _renew(self) -> None:
        if self._job is None:
            return
        now = time.monotonic()
        # It counts from the Job's start, so the two machines' clocks need not agree.
        change = {"spec": {"activeDeadlineSeconds": math.ceil(now - self._created_at) + DEADLINE_S}}
        try:
            job = self._api.patch("put off the sandboxes' deadline", self._path(), change)
            lost = _is_ending(job)
        except Refused as error:
            if not (lost := error.status == 404):
                raise
        if lost and not self._closed.is_set():
            logger.warning("The Job that owned this worker's sandboxes is gone, and so are they.")
            self._job = None
        self._renewed_at = now

    def _path(self) -> str:
        assert self._job is not None
        return f"{self._api.jobs}/{self._job['metadata']['name']}"


def _is_ending(job: Object) -> bool:
    conditions = (condition(job, kind) for kind in ("FailureTarget", "Failed"))
    return "deletionTimestamp" in job["metadata"] or any(
        each.get("status") == "True" for each in conditions
    )
