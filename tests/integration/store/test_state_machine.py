"""Producers, workers, reapers and faults in any order. The examples are the same at every run."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from sandpool import Job
from sandpool.store import jobs, leases
from tests.support.store import CONSTANTS, DAY_S, printed

ANY = st.integers(0, 100)
JOBS = st.builds(
    Job,
    code=st.just("pass"),
    stdin=st.sampled_from([0, 0, 40_000]).map(bytes),
    priority=st.sampled_from(["high", "normal"]),
    start_within_s=st.sampled_from([None, None, 5]),
)
FIELDS = "status attempts queue finished_at result blobs"


class Installation(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store = store
        self.jobs, self.batches = [], []
        self.taken = []
        """Messages that a worker has popped."""
        self.leases = []
        """Every lease there has been, since any of their workers may wake."""
        self.winners, self.endings = {}, {}

    @initialize(batch=st.lists(JOBS, min_size=1, max_size=3))
    def submit_a_batch(self, batch):
        self.batches.append(self.store.client.submit_batch(batch))
        self.jobs += [handle.id for handle in self.batches[-1].handles()]

    @rule(job=JOBS)
    def submit(self, job):
        self.jobs.append(self.store.client.submit(job).id)

    @rule()
    def take_a_message(self):
        if job := self.store.pop():
            self.taken.append(job)

    @rule()
    def take_and_claim(self):
        if job := self.store.pop():
            self._claim(job)

    @precondition(lambda self: self.taken)
    @rule(
        which=ANY,
        fate=st.sampled_from(["claim", "put back", "decline", "lose"]),
        doubled=st.booleans(),
    )
    def handle_a_message(self, which, fate, doubled):
        job = _pick(self.taken, which)
        if not doubled:
            self.taken.remove(job)
        if fate == "claim":
            self._claim(job)
        elif fate != "lose":
            self.store.run((leases.put_back if fate == "put back" else leases.decline)(job))

    @precondition(lambda self: self.leases)
    @rule(which=ANY)
    def finish(self, which):
        self._finish(_pick(self.leases, which))

    @precondition(lambda self: self.leases)
    @rule(which=ANY, times=st.integers(1, 4), back_off=st.booleans())
    def give_up(self, which, times, back_off):
        for _ in range(times):
            lease = _pick(self.leases, which)
            self.store.run(leases.give_up(lease, "A fault.", back_off=back_off))
            self._claim(lease.job_id)
            which = 0

    @rule(which=ANY)
    def cancel(self, which):
        self.store.client.cancel([_pick(self.jobs, which)])

    @rule(seconds=st.sampled_from([1, 4, 8]), healthy=st.integers(0, 2))
    def let_time_pass(self, seconds, healthy):
        renewing = self.leases[::-1][:healthy]
        standings = self.store.run(leases.renew(renewing))
        held = {each.job_id for each, s in zip(renewing, standings, strict=True) if s != "lost"}
        assert not held & set(self.store.live(seconds, renewing))

    @rule()
    def suffer_an_outage(self):
        self.store.jump(700)
        assert self.store.reap().expired == []
        self.store.collect()

    @invariant()
    def each_job_is_in_one_place_and_a_final_result_never_changes(self):
        def members(name):
            return {id.decode() for id in self.store.raw.zrange(self.store.key(name), 0, -1)}

        queued, running, delayed = map(members, ("status:queued", "status:running", "delayed"))
        for job, record in self._records():
            status = record["status"]
            assert (job in queued, job in running) == (status == "queued", status == "running")
            assert ("queue" in record) + (job in delayed) == (status == "queued")
            assert int(record["attempts"]) <= 4
            assert status != "failed" or record["attempts"] == "4"
            assert all(map(self.store.folder.has, record.get("blobs", "").split()))
            if "finished_at" in record or job in self.endings:
                assert self.endings.setdefault(job, record) == record

    def teardown(self):
        try:
            self._let_healthy_workers_empty_the_queue()
            self._check_that_each_job_has_exactly_one_result()
            self.store.jump(DAY_S)
            self.store.reap()
            self.store.collect()
            assert self.store.keys() <= CONSTANTS
            assert self.store.blobs() == set()
        finally:
            for name in self.store.keys() - {"blob-store"}:
                self.store.raw.delete(self.store.key(name))

    def _let_healthy_workers_empty_the_queue(self):
        for _ in range(20):
            while job := self.store.pop():
                if lease := self._claim(job):
                    self._finish(lease)
            if all("finished_at" in record for _, record in self._records()):
                return
            self.store.live(1)
        raise AssertionError("A job is stuck.")

    def _check_that_each_job_has_exactly_one_result(self):
        for job in self.jobs:
            entries = self.store.raw.xrange(self.store.key(f"events:{job}"))
            kinds = [entry[b"type"] for _, entry in entries]
            result = self.store.result(job)
            assert kinds.index(b"finished") == len(kinds) - 1
            assert kinds.count(b"started") == result.attempts
            assert result.stdout == self.winners.get(job, "")
            assert result.ok == (job in self.winners)
        for batch in self.batches:
            assert batch.progress().done
            assert self.store.raw.xlen(self.store.key(f"batch-done:{batch.id}")) == 1

    def _claim(self, job):
        if lease := self.store.run(leases.claim(job, "worker")):
            self.leases.append(lease)
        return lease

    def _finish(self, lease):
        if self.store.finish(lease, printed(lease.token)):
            assert self.winners.setdefault(lease.job_id, lease.token) == lease.token

    def _records(self):
        return zip(self.jobs, self.store.run(jobs.read_jobs(self.jobs, FIELDS)), strict=True)


def _pick(items, which):
    """The latest are the likeliest."""
    return items[-1 - which % len(items)]


def test_every_job_gets_exactly_one_final_result_whatever_happens(store):
    run_state_machine_as_test(
        lambda: Installation(store),
        settings=settings(
            max_examples=40,
            stateful_step_count=30,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
