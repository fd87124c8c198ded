"""What a worker does with one message: admit the job, claim it, run it, and store the result."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pydantic import ValidationError

from sandpool.errors import BlobStoreError, InvalidJob, SandpoolError
from sandpool.formatting import MIB
from sandpool.models.limits import check_ceilings
from sandpool.models.runtime import Runtime
from sandpool.settings import BlobLocation
from sandpool.store import leases
from sandpool.store.commands import Operation, T
from sandpool.store.connection import Connection
from sandpool.store.leases import Lease, QueuedJob
from sandpool.store.outlines import Outline, ProgramOutline, StoredSpec
from sandpool.store.records import StoredRun
from sandpool_worker.admission import PREEMPTING_TIERS, Capacity
from sandpool_worker.attempts import REDIS_RETRY_FOR_S, Attempt, Attempts
from sandpool_worker.execution.cases import run_cases
from sandpool_worker.execution.context import JobContext, input_bytes
from sandpool_worker.execution.single_run import run_once
from sandpool_worker.execution.storage import Storage
from sandpool_worker.health import Health
from sandpool_worker.metrics import Metrics
from sandpool_worker.sandbox.interface import EngineError, SandboxProvider

logger = logging.getLogger(__name__)


class TaskReport(NamedTuple):
    """What became of a message. It holds nothing of the job's code, input or output."""

    runtime: str
    status: str
    """A final status; or `queued` after a fault, `lost` with the lease, or `skipped`."""
    cause: str = ""
    queue_ahead: str | None = None
    """The queue to serve first, if the job was put back because that one holds an older job."""


@dataclass
class Runner:
    name: str
    redis: Connection
    store: BlobLocation
    runtimes: Mapping[str, Runtime]
    provider: SandboxProvider
    capacity: Capacity
    health: Health
    attempts: Attempts
    metrics: Metrics

    def handle(self, job_id: str, task_id: str) -> TaskReport:
        offer = self._do(leases.peek(job_id))
        if offer is None:  # Cancelled, or this is a second message for it.
            return TaskReport("", "skipped")
        if offer.queue_ahead:
            self._do(leases.put_back(job_id))
            return TaskReport(offer.runtime, "skipped", queue_ahead=offer.queue_ahead)
        try:
            stored = StoredSpec.parse(offer.job_format, offer.spec_json)
            beyond_us = any(map(self._is_beyond_us, stored.outline.programs))
        except ValidationError:
            return self._fail(job_id, task_id, offer.runtime, "The job's record is damaged.")
        if beyond_us or (offer.needs_blobs and self.health.blob_problem):
            self._do(leases.decline(job_id))
            return TaskReport(offer.runtime, "skipped")
        for program in stored.outline.programs:
            if reason := self.health.permanent_failure(program.runtime):
                return self._fail(job_id, task_id, offer.runtime, reason)
            self.health.want(program.runtime)
        return self._admit(job_id, task_id, stored, offer)

    def _admit(self, job_id: str, task_id: str, stored: StoredSpec, offer: QueuedJob) -> TaskReport:
        job = stored.outline
        borrows, lends = offer.tier in PREEMPTING_TIERS, offer.priority == "low" and job.has_cases
        memory_mb = self._memory_mb(job, job.program)
        memory_mb += max((self._memory_mb(job, checker) for checker in job.checkers), default=0)
        can_check = all(self.health.can_run(checker.runtime) for checker in job.checkers)
        if memory_mb > self.capacity.largest_job_mb or not can_check:
            self._do(leases.decline(job_id))
        elif not (
            self.health.can_run(offer.runtime)
            and self.capacity.reserve(offer.runtime, memory_mb, borrows=borrows, lends=lends)
        ):
            self._do(leases.put_back(job_id))
        else:
            try:
                if lease := self._do(leases.claim(job_id, self.name, task_id)):
                    return self._attempt(lease, stored, lends)
            finally:
                self.capacity.release(memory_mb, lends=lends)
        return TaskReport(offer.runtime, "skipped")

    def _memory_mb(self, job: Outline, program: ProgramOutline) -> int:
        """The most that the program's sandbox can take."""
        runtime = self.runtimes[program.runtime]
        compile_mb = runtime.compile_limits.memory_mb if runtime.compile else 0
        held_mb = self.provider.overhead_mb(runtime) + math.ceil(input_bytes(job, program) / MIB)
        return max(program.run_limits.memory_mb, compile_mb) + held_mb

    def _is_beyond_us(self, program: ProgramOutline) -> bool:
        """Workers may have different runtimes, and a producer has checked only one set of them."""
        try:
            runtime = self.runtimes[program.runtime]
            check_ceilings(program.run_limits, runtime.ceilings, runtime.name)
        except (KeyError, InvalidJob):
            return True
        return False

    def _attempt(self, lease: Lease, stored: StoredSpec, lends: bool) -> TaskReport:
        runtime = stored.outline.program.runtime
        logger.info("Started attempt %d on %s.", lease.attempt, runtime)
        self.metrics.started(runtime, lease)
        with self.attempts.holding(lease) as attempt:
            try:
                report = self._run(attempt, stored, lends)
            except Exception as error:
                report = self._give_up(lease, runtime, error)
        self.metrics.ended(runtime, report.status)
        return report

    def _run(self, attempt: Attempt, stored_spec: StoredSpec, lends: bool) -> TaskReport:
        storage = Storage(self.redis, self.store)
        spec, checkers = stored_spec.load_apart(storage.read)  # Under the lease, like any input.
        context = JobContext(
            spec, stored_spec.outline, attempt, storage, self.provider, self.runtimes, checkers
        )
        if lends:
            context.between_cases = partial(self.capacity.step_aside, lambda: attempt.stop_reason)
        try:
            run = run_cases(context) if spec.cases else run_once(context)
            if run.status == "cancelled" and attempt.stop_reason == "shutdown":
                cause = f"Worker {self.name} was stopped."
                status = self._do(leases.give_up(attempt.lease, cause, back_off=False))
                return TaskReport(spec.runtime, status or "lost", cause)
            with attempt.output.sending:
                stored = self._do(leases.finish(attempt.lease, run, attempt.output.take()))
        finally:
            context.close()
        self.metrics.ran(spec.runtime, run.wall_s, context.pool_hits)
        if not stored:
            logger.warning("The lease was lost, so this attempt's result is dropped.")
            return TaskReport(spec.runtime, "lost", "The lease was lost.")
        logger.info("Finished as %s after %.3f s.", run.status, run.wall_s)
        return TaskReport(spec.runtime, run.status)

    def _give_up(self, lease: Lease, runtime: str, error: Exception) -> TaskReport:
        foreseen = isinstance(error, EngineError | SandpoolError)
        cause = str(error) if foreseen else f"The worker met a {type(error).__name__}; see its log."
        logger.warning("Attempt %d failed. %s", lease.attempt, cause, exc_info=not foreseen)
        needs_blobs = isinstance(error, BlobStoreError)
        if needs_blobs:
            self.health.blob_problem = cause
        elif isinstance(error, EngineError):
            self.health.suspect(runtime)
        status = self._do(leases.give_up(lease, cause, needs_blobs=needs_blobs))
        return TaskReport(runtime, status or "lost", cause)

    def _fail(self, job_id: str, task_id: str, runtime: str, cause: str) -> TaskReport:
        """End a job that another attempt could not help."""
        lease = self._do(leases.claim(job_id, self.name, task_id))
        if lease is None:
            return TaskReport(runtime, "skipped")
        self._do(leases.finish(lease, StoredRun(status="failed", message=cause)))
        logger.error("Failed. %s", cause)
        self.metrics.ended(runtime, "failed")
        return TaskReport(runtime, "failed", cause)

    def _do(self, steps: Operation[T]) -> T:
        return self.redis.run(steps, REDIS_RETRY_FOR_S)
