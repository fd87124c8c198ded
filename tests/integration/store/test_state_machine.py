"""Owners, quotas, workers, reapers and faults in any order. The examples are the same each run."""

from collections import Counter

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

from sandpool import Job, QuotaExceeded, Quotas
from sandpool.store import jobs, leases, stints
from tests.support.store import DAY_S, printed

ANY = st.integers(0, 100)
JOBS = st.builds(
    Job,
    code=st.just("pass"),
    stdin=st.sampled_from([0, 0, 40_000]).map(bytes),
    priority=st.sampled_from(["high", "normal"]),
    start_within_s=st.sampled_from([None, None, 5]),
)
NAMED = ["ann", "bob", "cy"]
OWNERS = st.sampled_from([*NAMED, ""])
"""The empty name is the unscoped client."""
QUOTAS = st.builds(
    Quotas,
    max_running=st.sampled_from([1, 1, 2, 0, None]),
    max_queued=st.sampled_from([None, 3, 6]),
    weight=st.sampled_from([None, 2]),
)
MOST_SLOTS = 4
FIELDS = "status attempts queue finished_at result blobs owner"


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
        self.quotas = dict.fromkeys([*NAMED, ""], Quotas())
        self.owner_of = {}

    @initialize(
        batch=st.lists(JOBS, min_size=1, max_size=3),
        quotas=st.tuples(QUOTAS, QUOTAS),
        slots=st.integers(1, MOST_SLOTS),
    )
    def begin(self, batch, quotas, slots):
        self.store.add_worker(slots)
        for owner, each in zip(NAMED, quotas, strict=False):
            self.set_quotas(owner, each)
        self.submit_a_batch("ann", batch)

    @rule(owner=st.sampled_from(NAMED), quotas=QUOTAS)
    def set_quotas(self, owner, quotas):
        self.quotas[owner] = self.store.client.set_owner(owner, **dict(quotas)).quotas

    @rule(owner=OWNERS, batch=st.lists(JOBS, min_size=1, max_size=4))
    def submit_a_batch(self, owner, batch):
        most = self.quotas[owner].max_queued
        fits = most is None or self._count("queued", owner) + len(batch) <= most
        client = self.store.client.scoped(owner) if owner else self.store.client
        try:
            self.batches.append(client.submit_batch(batch))
        except QuotaExceeded:
            assert not fits
        else:
            assert fits
            self.jobs += (ids := [handle.id for handle in self.batches[-1].handles()])
            self.owner_of |= dict.fromkeys(ids, owner)

    @rule(slots=st.integers(0, MOST_SLOTS), seconds=st.sampled_from([0, 13]))
    def lose_the_worker(self, slots, seconds):
        """It dies with its messages and leases. With slots, another takes its place."""
        self.store.workers.clear()
        self.taken.clear()
        self.store.live(seconds)
        if slots:
            self.store.add_worker(slots)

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
            self.store.run(
                leases.put_back(job) if fate == "put back" else leases.decline(job, "worker")
            )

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

    @precondition(lambda self: self.leases)
    @rule(which=ANY)
    def make_way(self, which):
        self.store.run(stints.make_way(_pick(self.leases, which), "Another's turn."))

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

    @invariant()
    def an_owner_is_charged_for_exactly_the_jobs_that_it_has(self):
        counts = Counter((job["status"], job.get("owner")) for _, job in self._records())
        for owner in NAMED:
            for status in ("queued", "running"):
                charged = self.store.raw.zcard(self.store.key(f"status:{status}:{owner}"))
                assert charged == counts[status, owner]

    def teardown(self):
        try:
            self._recover()
            self._check_that_nobody_starves()
            self._check_that_each_job_has_exactly_one_result()
            self._check_that_each_job_is_counted_once()
            self.store.remove_worker()
            self.store.jump(DAY_S)
            self.store.reap()
            self.store.collect()
            assert self.store.leftovers() <= {"owners", *(f"owner:{name}" for name in NAMED)}
            assert self.store.blobs() == set()
        finally:
            self.store.workers.clear()
            for name in self.store.keys() - {"blob-store"}:
                self.store.raw.delete(self.store.key(name))

    def _recover(self):
        """The faults end, every lease lapses, and each owner may run at least one job."""
        self.store.add_worker(MOST_SLOTS)
        for owner in NAMED:
            most = self.quotas[owner].max_running
            changes = {"max_queued": None, "max_running": 1 if most == 0 else most}
            self.set_quotas(owner, self.quotas[owner].model_copy(update=changes))
        self.store.live(13)

    def _check_that_nobody_starves(self):
        """Behind one owner's backlog, each other owner keeps getting turns until it is done."""
        for owner, count in [("ann", 20), ("bob", 3), ("cy", 3), ("", 3)]:
            self.submit_a_batch(owner, [Job(code="pass")] * count)
        turns = self._empty_the_queue()
        longest_wait = MOST_SLOTS + sum(each.weight or 1 for each in self.quotas.values())
        for owner in self.quotas:
            own = [index for index, each in enumerate(turns) if each == owner]
            assert max(b - a - 1 for a, b in zip([-1, *own], own, strict=False)) <= longest_wait

    def _empty_the_queue(self):
        """Returns the owner of each job that was started at normal priority."""
        turns = []
        for _ in range(20):
            while job := self.store.pop():
                waiting = self.store.run(leases.peek(job))
                if lease := self._claim(job):
                    self._finish(lease)
                    turns += [lease.owner] * (waiting.tier == "normal")
            if all("finished_at" in record for _, record in self._records()):
                return turns
            self.store.live(1)
        raise AssertionError("A job is stuck.")

    def _check_that_each_job_is_counted_once(self):
        counted = Counter()
        for day in self.store.client.usage():
            counted.update({(day.owner, status): count for status, count in day.jobs.items()})
        assert counted == Counter((job.get("owner"), job["status"]) for _, job in self._records())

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
            assert lease.owner == self.owner_of[job]
            most = self.quotas[lease.owner].max_running
            assert most is None or self._count("running", lease.owner) <= most
        return lease

    def _count(self, status, owner):
        records = (record for job, record in self._records() if self.owner_of[job] == owner)
        return sum(record["status"] == status for record in records)

    def _finish(self, lease):
        if self.store.finish(lease, printed(lease.token)):
            assert self.winners.setdefault(lease.job_id, lease.token) == lease.token

    def _records(self):
        return zip(self.jobs, self.store.run(jobs.read_jobs(self.jobs, FIELDS)), strict=True)


def _pick(items, which):
    """The latest are the likeliest."""
    return items[-1 - which % len(items)]


def test_each_job_gets_one_result_within_quotas_and_in_turn_whatever_happens(store):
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
