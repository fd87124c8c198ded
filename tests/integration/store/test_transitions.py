import pytest

from sandpool import QueueFull
from sandpool.store import leases
from sandpool.store.commands import ScriptCall
from sandpool.store.output import Chunk
from tests.support.store import printed


def twice(store, steps):
    """Send every call twice, as after a lost reply, and check that the second changes nothing."""

    def repeating():
        reply = None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration as end:
                return end.value
            reply = yield step
            if isinstance(step, ScriptCall):
                before = store.snapshot()
                reply = yield step
                assert store.snapshot() == before, step.operation

    return store.run(repeating())


def test_a_job_goes_from_queued_through_running_to_its_result(store):
    job = store.submit()
    assert store.status(job) == "queued"
    store.jump(2)

    lease = store.start()
    assert (store.status(job), lease.attempt, lease.waited_s) == ("running", 1, 2)

    assert store.finish(lease, printed("42"))
    result = store.result(job)
    assert (result.stdout, result.attempts, result.queue_s) == ("42", 1, 2)
    kinds = [event.type for event in store.client.job(job).events(0)]
    assert kinds == ["queued", "started", "output", "finished"]


def test_only_one_worker_can_claim_a_job(store):
    job = store.submit()
    assert store.start("first")
    assert store.run(leases.claim(job, "second")) is None


@pytest.mark.parametrize("since", ["queued again", "started again", "finished"])
def test_a_late_worker_can_change_nothing(store, since):
    job = store.submit()
    late = store.start("first")
    assert store.live(8) == [job]
    current = store.start("second") if since != "queued again" else None
    if since == "finished":
        store.finish(current, printed("right"))
    digest = store.put(b"late").digest
    before = store.snapshot()

    assert store.run(leases.renew([late])) == ["lost"]
    store.run(leases.add_output(late, [Chunk("stdout", 0, b"late")]))
    store.run(leases.attach_blobs(late, {digest: 1}))
    assert not store.finish(late, printed("late"))
    assert store.run(leases.give_up(late, "Late.")) is None

    assert store.snapshot() == before


def test_calls_that_are_repeated_after_a_lost_reply_are_harmless(store, monkeypatch):
    monkeypatch.setattr(store.client, "_run", lambda steps, deadline=None: twice(store, steps))
    job = store.submit(stdin="x" * 100_000, idempotency_key="key")
    batch = store.client.submit_batch(["1", "2"])

    twice(store, leases.put_back(store.pop()))
    twice(store, leases.decline(store.pop(), "worker"))
    assert batch.cancel() == 0  # The reply that would have said 2 is the lost one.
    store.live(1)
    twice(store, leases.give_up(twice(store, leases.claim(store.pop(), "worker")), "A fault."))
    store.live(1)
    lease = twice(store, leases.claim(store.pop(), "worker"))
    twice(store, leases.attach_blobs(lease, {store.put(b"case").digest: 1}))
    assert twice(store, leases.finish(lease, printed("42")))
    again = store.client.job(job).retry()

    assert store.result(job).attempts == 2
    assert batch.progress().finished == 2
    assert store.messages() == [again.id]


def test_a_repeated_claim_starts_the_lease_anew(store):
    store.live(7)
    claim = next(leases.claim(store.submit(), "worker"))

    def send():
        return (yield claim)

    store.run(send())
    store.live(5)
    store.run(send())

    assert store.live(5) == []


def test_our_faults_are_retried_with_back_off_and_the_fourth_fails_the_job(store):
    job = store.submit()
    for back_off_s in (1, 3, 9):
        assert store.run(leases.give_up(store.start(), "Docker broke.")) == "queued"
        store.live(back_off_s - 1)
        assert store.messages("retry") == []
        store.live(1)
        assert store.messages("retry") == [job]

    assert store.run(leases.give_up(store.start(), "Docker broke.")) == "failed"

    result = store.result(job)
    assert (result.status, result.attempts) == ("failed", 4)
    assert "Docker broke." in result.message
    assert [info.id for info in store.client.jobs("failed")] == [job]


def test_deaths_of_workers_count_among_the_four_attempts(store):
    job = store.submit()
    store.run(leases.give_up(store.start(), "A fault.", back_off=False))
    for _ in range(3):
        store.start("doomed")
        assert store.live(8) == [job]

    assert store.status(job) == "failed"
    assert "Worker doomed stopped answering" in store.result(job).message


def test_a_cancelled_job_is_not_run_again_when_its_worker_dies(store):
    job = store.submit()
    lease = store.start()
    store.client.job(job).cancel()
    assert store.run(leases.renew([lease])) == ["cancel"]

    store.live(8)

    assert store.status(job) == "cancelled"
    assert store.pop() is None


def test_a_job_that_is_cancelled_as_its_message_is_taken_does_not_start(store):
    job = store.submit()
    store.pop()
    store.client.job(job).cancel()

    assert store.run(leases.peek(job)) is None
    assert store.run(leases.claim(job, "worker")) is None
    assert store.result(job).attempts == 0


def test_a_cancel_does_not_change_a_result(store):
    job = store.submit()
    store.finish(store.start())
    assert not store.client.job(job).cancel()
    assert store.status(job) == "ok"


@pytest.mark.parametrize("noticed_by", ["the reaper", "a worker"])
def test_a_job_that_misses_its_start_deadline_is_cancelled(store, noticed_by):
    job = store.submit(start_within_s=5)
    store.jump(5)

    if noticed_by == "the reaper":
        store.reap()
    else:
        assert store.start() is None

    assert store.status(job) == "cancelled"
    assert "start_within_s" in store.result(job).message


def test_a_start_deadline_binds_only_the_first_attempt(store):
    job = store.submit(start_within_s=5)
    store.start()
    store.live(8)

    assert store.finish(store.start())
    assert store.status(job) == "ok"


def test_a_full_redis_refuses_new_work_whole_and_lets_accepted_work_end(store):
    jobs = [store.submit(), store.submit(), store.submit()]
    store.raw.config_set("maxmemory", 1)
    before = store.snapshot()

    with pytest.raises(QueueFull, match="out of memory"):
        store.submit(idempotency_key="key")
    with pytest.raises(QueueFull, match="out of memory"):
        store.client.submit_batch(["1", "2"])
    assert store.snapshot() == before

    store.run(leases.put_back(store.pop()))
    store.run(leases.decline(store.pop(), "worker"))
    store.start("doomed")
    store.run(leases.give_up(store.start(), "A fault."))
    store.live(8)
    for _ in jobs:
        assert store.finish(store.start(), printed("", files={"out": store.put(b"file")}))
    assert [store.result(job).files["out"].read() for job in jobs] == [b"file"] * 3


def test_the_oldest_of_jobs_from_one_millisecond_is_the_first_submitted(store):
    for job_id in [store.submit() for _ in range(8)]:
        assert store.client.status().oldest_waiting.id == job_id
        store.client.job(job_id).cancel()
