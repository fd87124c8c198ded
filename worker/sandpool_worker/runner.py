"""What a worker does with one message: admit the job, claim it, run it, and store the result."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from sandpool.errors import BlobStoreError, SandpoolError
from sandpool.models.base import MIB
from sandpool.models.limits import check_ceilings
from sandpool.models.runtime import Runtime
from sandpool.store import leases
from sandpool.store.connection import Connection
from sandpool.store.leases import Lease
from sandpool.store.records import JobSpec, StoredRun
from sandpool.store.steps import Steps, T
from sandpool_worker.capacity import Capacity
from sandpool_worker.engine.api import Engine, EngineError
from sandpool_worker.engine.sandbox import footprint_bytes
from sandpool_worker.execution import Execution
from sandpool_worker.health import Health
from sandpool_worker.leases import REDIS_PATIENCE_S, Attempt, Attempts
from sandpool_worker.metrics import Metrics

logger = logging.getLogger(__name__)


class Report(NamedTuple):
    """What became of a message. It holds nothing of the job's code, input or output."""

    runtime: str
    status: str
    """A final status; or `queued` after a fault, `lost` with the lease, or `skipped`."""
    cause: str = ""


@dataclass
class Runner:
    name: str
    redis: Connection
    store: Path
    runtimes: Mapping[str, Runtime]
    engine: Engine
    capacity: Capacity
    health: Health
    attempts: Attempts
    metrics: Metrics

    def handle(self, job_id: str, task_id: str) -> Report:
        offer = self._do(leases.peek(job_id))
        if offer is None:  # Cancelled, or this is a second message for it.
            return Report("", "skipped")
        name = offer.runtime
        try:
            spec = JobSpec.model_validate_json(offer.spec_json)
            memory_mb = self._memory_needed_mb(spec)
        except ValidationError:
            return self._fail(job_id, task_id, name, "The job's record is damaged.")
        if reason := self.health.hopeless(name):
            return self._fail(job_id, task_id, name, reason)
        self.health.want(name)
        if self._is_beyond_us(spec, memory_mb) or (offer.needs_blobs and self.health.blob_problem):
            self._do(leases.decline(job_id))
        elif not (self.health.can_run(name) and self.capacity.reserve(memory_mb)):
            self._do(leases.put_back(job_id))
        else:
            try:
                if lease := self._do(leases.claim(job_id, self.name, task_id)):
                    return self._attempt(lease, spec)
            finally:
                self.capacity.release(memory_mb)
        return Report(name, "skipped")

    def _memory_needed_mb(self, spec: JobSpec) -> int:
        runtime = self.runtimes[spec.runtime]
        compile_mb = runtime.compile_limits.memory_mb if runtime.compile else 0
        held_mb = self.engine.overhead_mb(runtime) + math.ceil(_input_bytes(spec) / MIB)
        return max(spec.run_limits.memory_mb, compile_mb) + held_mb

    def _is_beyond_us(self, spec: JobSpec, memory_mb: int) -> bool:
        """Workers may have different ceilings, and a producer has checked only one set of them."""
        try:
            check_ceilings(spec.run_limits, self.runtimes[spec.runtime].ceilings, spec.runtime)
        except SandpoolError:
            return True
        return memory_mb > self.capacity.memory_mb

    def _attempt(self, lease: Lease, spec: JobSpec) -> Report:
        logger.info("Started attempt %d on %s.", lease.attempt, spec.runtime)
        self.metrics.started(spec.runtime, lease)
        with self.attempts.holding(lease) as attempt:
            try:
                report = self._run(attempt, spec)
            except Exception as error:
                report = self._give_up(lease, spec.runtime, error)
        self.metrics.ended(spec.runtime, report.status)
        return report

    def _run(self, attempt: Attempt, spec: JobSpec) -> Report:
        runtime = self.runtimes[spec.runtime]
        sandbox = self.engine.open(runtime, spec.run_limits, _input_bytes(spec))
        try:
            run = Execution(spec, runtime, attempt, self.redis, self.store).run(sandbox)
            if run.status == "cancelled" and attempt.stop_reason == "shutdown":
                cause = f"Worker {self.name} was stopped."
                status = self._do(leases.give_up(attempt.lease, cause, back_off=False))
                return Report(spec.runtime, status or "lost", cause)
            with attempt.sending:
                stored = self._do(leases.finish(attempt.lease, run, attempt.take_output()))
        finally:
            sandbox.close()
        self.metrics.ran(spec.runtime, run.wall_s, was_warm=sandbox.was_warm)
        if not stored:
            logger.warning("The lease was lost, so this attempt's result is dropped.")
            return Report(spec.runtime, "lost", "The lease was lost.")
        logger.info("Finished as %s after %.3f s.", run.status, run.wall_s)
        return Report(spec.runtime, run.status)

    def _give_up(self, lease: Lease, runtime: str, error: Exception) -> Report:
        foreseen = isinstance(error, EngineError | SandpoolError)
        cause = str(error) if foreseen else f"The worker met a {type(error).__name__}; see its log."
        logger.warning("Attempt %d failed. %s", lease.attempt, cause, exc_info=not foreseen)
        needs_blobs = isinstance(error, BlobStoreError)
        if needs_blobs:
            self.health.blob_problem = cause
        elif isinstance(error, EngineError):
            self.health.suspect(runtime)
        status = self._do(leases.give_up(lease, cause, needs_blobs=needs_blobs))
        return Report(runtime, status or "lost", cause)

    def _fail(self, job_id: str, task_id: str, runtime: str, cause: str) -> Report:
        """End a job that another attempt could not help."""
        lease = self._do(leases.claim(job_id, self.name, task_id))
        if lease is None:
            return Report(runtime, "skipped")
        self._do(leases.finish(lease, StoredRun(status="failed", message=cause)))
        logger.error("Failed. %s", cause)
        self.metrics.ended(runtime, "failed")
        return Report(runtime, "failed", cause)

    def _do(self, steps: Steps[T]) -> T:
        return self.redis.run(steps, REDIS_PATIENCE_S)


def _input_bytes(spec: JobSpec) -> int:
    return footprint_bytes(content.size_bytes for content in (spec.source, *spec.files.values()))
