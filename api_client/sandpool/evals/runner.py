"""Keeps every slot busy with the samples that lack a verdict, and records what comes back."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from sandpool import CaseResult, Client, QueueFull, RedisUnavailable, Result
from sandpool.evals.flight import Flight
from sandpool.evals.jobs import Conditions, SampleBatch, batch_size
from sandpool.evals.reports import EvalProgress
from sandpool.evals.samples import Sample
from sandpool.evals.state import Checkpoint
from sandpool.evals.verdicts import Undecided, Unscored, verdict_of

_TURN_S = 0.25
_LOOK_AROUND_EVERY_S = 3
_MOST_QUEUED = 32
"""Jobs in flight beyond the slots, so that a slot which falls free finds one waiting."""
_PARCEL_CHARS = 4 * 1024 * 1024
_MOST_FAILURES_IN_A_ROW = 8
"""After so many jobs without a verdict, the rest would only take long to fail in the same way."""


class Dispatch:
    def __init__(
        self,
        client: Client,
        samples: Iterable[Sample],
        conditions: Conditions,
        state: Checkpoint,
        *,
        isolate_each: bool,
    ) -> None:
        self._client = client
        self._conditions = conditions
        self._state = state
        self._isolate_each = isolate_each
        self._flight = Flight(client)
        self._unpacked = (each for each in samples if state.verdicts[each.index] is None)
        self._count = self._unpacked_count = len(state.verdicts) - state.done
        self._packed: deque[SampleBatch] = deque()
        self._unscored: dict[int, str] = {}
        self._slots = 1
        self._failures_in_a_row = 0
        self._waiting = ""
        self._next_look_at = self._next_send_at = 0.0

    def run(self, on_progress: Callable[[EvalProgress], None]) -> dict[int, str]:
        """Returns the samples that got no verdict, with the reasons. Leaves no job behind."""
        state = self._state
        try:
            while True:
                total = len(state.verdicts)
                on_progress(EvalProgress(total, state.done, state.passed, self._waiting))
                if not (self._unpacked_count or self._packed or self._flight.parcels):
                    return self._unscored
                self._look_around()
                self._send()
                self._receive()
        finally:
            self._flight.cancel()

    def _look_around(self) -> None:
        if time.monotonic() < self._next_look_at:
            return
        with suppress(RedisUnavailable):  # The last count will do while Redis restarts.
            workers = [each for each in self._client.status().workers if each.state == "ready"]
            able = [each for each in workers if self._conditions.runtime in each.runtimes]
            self._slots = max(1, sum(each.slots for each in able or workers))
        if self._flight.parcels:
            self._waiting = self._flight.why_waiting()
        self._state.sync()
        self._next_look_at = time.monotonic() + _LOOK_AROUND_EVERY_S

    def _send(self) -> None:
        room = self._slots + min(self._slots, _MOST_QUEUED)
        while len(self._flight.parcels) < room and time.monotonic() >= self._next_send_at:
            if not self._packed and self._unpacked_count:
                self._packed.append(self._pack())
            if not self._packed:
                return
            try:
                self._state.job_queued(self._flight.send(self._packed[0]))
            except QueueFull as error:
                self._next_send_at = time.monotonic() + error.retry_after_s
                self._waiting = "" if self._flight.parcels else str(error)
            except RedisUnavailable:
                if not self._flight.parcels:
                    raise
                return  # The jobs' listeners bear with an outage, and report a long one.
            else:
                self._packed.popleft()

    def _pack(self) -> SampleBatch:
        shared = batch_size(self._unpacked_count, self._count, self._slots)
        size = 1 if self._isolate_each else shared
        samples, chars = [], 0
        for sample in self._unpacked:
            samples.append(sample)
            chars += len(sample.fields["completion"])
            if len(samples) == size or chars > _PARCEL_CHARS:
                break
        self._unpacked_count -= len(samples)
        return SampleBatch(samples, self._conditions)

    def _receive(self) -> None:
        for job_id, news in self._flight.news(_TURN_S):
            self._waiting = ""
            if isinstance(news, CaseResult):
                self._judge(self._flight.parcels[job_id], news)
            else:
                self._conclude(job_id, news)
                return  # A slot is free.

    def _judge(self, parcel: SampleBatch, case: CaseResult) -> None:
        if case.name not in parcel.unanswered:  # The job began again after its worker's death.
            return
        sample, secret = parcel.unanswered.pop(case.name)
        match verdict_of(case, secret, watched=parcel.watched):
            case Unscored(reason):
                self._unscored[sample.index] = reason
            case Undecided():  # Alone, so that one sleeper's long wait does not follow another's.
                self._packed.append(SampleBatch([sample], self._conditions, watched=True))
            case str(verdict):
                self._failures_in_a_row = 0
                self._state.add_verdict(sample.index, verdict)

    def _conclude(self, job_id: str, result: Result) -> None:
        reason = result.message or f"Its job ended as {result.status}."
        unanswered = self._flight.parcels.pop(job_id).unanswered
        self._unscored |= {sample.index: reason for sample, _ in unanswered.values()}
        self._state.job_ended(job_id)
        self._failures_in_a_row += bool(unanswered)
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            reason = f"Not sent, since {_MOST_FAILURES_IN_A_ROW} jobs in a row gave no verdict."
            self._unscored |= {sample.index: reason for sample in self._unpacked}
            self._unpacked_count = 0
