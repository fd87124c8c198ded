"""Runs the samples that lack a verdict through `Client.as_completed`, and records the verdicts."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from sandpool import CaseResult, Client, InvalidJob, Job, JobUpdate, RedisUnavailable, Result
from sandpool.evals.jobs import Conditions, SampleBatch, Undecided, Unscored, batch_size, verdict_of
from sandpool.evals.reports import EvalProgress
from sandpool.evals.samples import Sample
from sandpool.evals.state import Checkpoint

_REFRESH_EVERY_S = 3
_MAX_QUEUED = 32
"""Jobs in flight beyond the slots, so that a slot that frees up finds one waiting."""
_BATCH_CHARS = 4 * 1024 * 1024
_MAX_FAILURES_IN_A_ROW = 8
"""After this many jobs without a verdict, the rest would only fail slowly in the same way."""


class EvalRunner:
    """One run over the samples. It sizes its jobs to keep every slot busy."""

    def __init__(
        self,
        client: Client,
        samples: Iterable[Sample],
        conditions: Conditions,
        state: Checkpoint,
        isolate_each: bool,
    ) -> None:
        self._client = client
        self._conditions = conditions
        self._state = state
        self._unsent = (each for each in samples if state.verdicts[each.index] is None)
        self._stream = client.as_completed(self._first_tries(isolate_each))
        self._batches: dict[int, SampleBatch] = {}
        self._unscored: dict[int, str] = {}
        self._slots = 1
        self._failures_in_a_row = 0
        self._refresh_at = 0.0

    def run(self, on_progress: Callable[[EvalProgress], None]) -> dict[int, str]:
        """Returns the samples that got no verdict, with the reasons. Leaves no job behind."""
        state, total = self._state, len(self._state.verdicts)
        on_progress(EvalProgress(total, state.done, state.passed))
        self._refresh()
        try:
            for update in self._stream.updates():
                self._record(update)
                if update.type != "queued":
                    on_progress(EvalProgress(total, state.done, state.passed, update.message))
                self._refresh()
        finally:
            self._stream.cancel()
        return self._unscored

    def _refresh(self) -> None:
        """Now and then, fit the number of jobs in flight to the workers, and sync the state."""
        if time.monotonic() < self._refresh_at:
            return
        with suppress(RedisUnavailable):  # The last count will do while Redis restarts.
            workers = [each for each in self._client.status().workers if each.state == "ready"]
            able = [each for each in workers if self._conditions.runtime in each.runtimes]
            self._slots = max(1, sum(each.slots for each in able or workers))
        self._stream.max_in_flight = self._slots + min(self._slots, _MAX_QUEUED)
        self._state.sync()
        self._refresh_at = time.monotonic() + _REFRESH_EVERY_S

    def _first_tries(self, isolate_each: bool) -> Iterator[Job]:
        left = total = len(self._state.verdicts) - self._state.done
        samples, chars = [], 0
        for sample in self._unsent:
            samples.append(sample)
            chars += len(sample.fields["completion"])
            size = 1 if isolate_each else batch_size(left, total, self._slots)
            if len(samples) >= min(size, left) or chars > _BATCH_CHARS:
                yield self._job(samples)
                left, samples, chars = left - len(samples), [], 0

    def _job(self, samples: list[Sample], *, watched: bool = False) -> Job:
        batch = SampleBatch(samples, self._conditions, watched=watched)
        self._batches[id(batch.job)] = batch
        return batch.job

    def _record(self, update: JobUpdate) -> None:
        if isinstance(update.error, InvalidJob):
            raise update.error
        if update.type == "queued":
            self._state.append({"queued": update.job_id})
        elif update.case:
            self._judge(self._batches[id(update.job)], update.case)
        elif update.job:
            self._state.append({"ended": update.job_id})
            result = update.result or Result(status="failed", message=str(update.error))
            self._finish(self._batches.pop(id(update.job)), result)

    def _judge(self, batch: SampleBatch, case: CaseResult) -> None:
        if case.name not in batch.unanswered:  # A repeat must not count twice.
            return
        sample, secret = batch.unanswered.pop(case.name)
        match verdict_of(case, secret, watched=batch.watched):
            case Unscored(reason):
                self._unscored[sample.index] = reason
            case Undecided():  # In a job of its own, so that sleeping samples wait in parallel.
                self._stream.add(self._job([sample], watched=True))
            case str(verdict):
                self._failures_in_a_row = 0
                self._state.add_verdict(sample.index, verdict)

    def _finish(self, batch: SampleBatch, result: Result) -> None:
        reason = result.message or f"Its job ended as {result.status}."
        self._unscored |= {sample.index: reason for sample, _ in batch.unanswered.values()}
        self._failures_in_a_row += bool(batch.unanswered)
        if self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            reason = f"Not sent, since {_MAX_FAILURES_IN_A_ROW} jobs in a row gave no verdict."
            self._unscored |= {sample.index: reason for sample in self._unsent}
