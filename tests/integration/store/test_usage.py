"""What each owner is charged for, and the quota on what it stores."""

from datetime import UTC, date, datetime, timedelta

import pytest

from sandpool import InvalidJob, QuotaExceeded
from sandpool.store import leases, sessions
from sandpool.store.usage import KEPT_DAYS
from tests.support.store import DAY_S, START_MS, printed

MIB = 1024 * 1024
START = datetime.fromtimestamp(START_MS / 1000, UTC)
TODAY = START.date()
TO_MIDNIGHT_S = DAY_S - START_MS // 1000 % DAY_S


@pytest.fixture
def ann(store):
    return store.client.scoped("ann")


def stored_by(store, owner="ann"):
    return store.client.usage(owner)[-1].stored_bytes


def test_jobs_are_counted_by_owner_day_and_status(store, ann):
    ann.submit("1"), store.submit()
    store.finish(store.start(), printed("", cpu_s=1.5))
    store.finish(store.start(), printed("", cpu_s=4))
    store.jump(TO_MIDNIGHT_S)
    ann.submit("2").cancel(), ann.submit("3")
    store.finish(store.start(), printed("", cpu_s=0.25).model_copy(update={"status": "timeout"}))

    rows = [(each.day, each.owner, each.jobs, each.cpu_s) for each in store.client.usage()]

    tomorrow = TODAY + timedelta(1)
    assert rows == [
        (TODAY, None, {"ok": 1}, 4),
        (TODAY, "ann", {"ok": 1}, 1.5),
        (tomorrow, None, {}, 0),
        (tomorrow, "ann", {"cancelled": 1, "timeout": 1}, 0.25),
    ]
    assert [each.day for each in ann.usage(since=tomorrow)] == [tomorrow]
    assert [each.day for each in ann.usage(until=TODAY)] == [TODAY]
    assert {each.owner for each in ann.usage()} == {"ann"}
    assert store.client.scoped("bob").usage("ann") == []


def test_a_job_is_counted_once_through_retries_and_repeated_calls(store, ann):
    ann.submit("1")
    lost = store.start()
    store.run(leases.give_up(lost, "A fault.", back_off=False))
    lease = store.start()

    for each in (lost, lease, lease, lost):
        store.finish(each, printed("", cpu_s=2))
    store.jump(700)
    store.reap()

    (day,) = ann.usage()
    assert (day.jobs, day.cpu_s) == ({"ok": 1}, 2)


def test_deleting_a_running_job_does_not_escape_its_cpu_time(store, ann):
    handle = ann.submit("1")
    lease = store.start()

    handle.delete()
    for _ in range(2):
        assert not store.finish(lease, printed("", cpu_s=3))

    (day,) = ann.usage()
    assert (day.jobs, day.cpu_s, day.stored_bytes) == ({"cancelled": 1}, 3, 0)


def call_on_anns_session(store, kind):
    store.add_worker(1)
    spec = sessions.SessionSpec(runtime="python", limits={}, idle_timeout_s=60)
    store.run(sessions.create("s", "worker", spec, 60, {}), owner="ann")
    store.run(sessions.send("s", kind, sessions.CallRequest(kind=kind), {}), owner="ann")
    return store.run(sessions.receive("worker", b"0", 1))[-1]


def test_a_call_that_ends_after_its_session_adds_its_cpu_time_once(store, ann):
    message = call_on_anns_session(store, "python")
    store.run(sessions.end("s", "it was closed"))

    for _ in range(2):
        store.run(sessions.answer(message, 0, printed("", cpu_s=50)))

    assert ann.usage()[0].cpu_s == 50


@pytest.mark.parametrize("kind", ["python", "shell", "write", "read"])
def test_max_stored_mb_refuses_each_call_that_can_store_more(store, ann, kind):
    ann.upload(bytes(MIB))
    store.client.set_owner("ann", max_stored_mb=1)

    with pytest.raises(QuotaExceeded, match="max_stored_mb"):
        call_on_anns_session(store, kind)
    assert call_on_anns_session(store, "list").call_id == "list"


def test_inputs_that_another_quota_refuses_are_not_left_in_the_blob_store(store, ann):
    store.client.set_owner("ann", max_stored_mb=1, max_queued=1)
    ann.submit("pass")

    with pytest.raises(QuotaExceeded, match="max_queued"):
        ann.submit("pass", files={"large": bytes(3 * MIB)})
    store.collect()

    assert store.blobs() == set()


def test_a_sessions_time_is_split_at_midnight_and_its_calls_add_cpu_time(store, ann):
    store.jump(TO_MIDNIGHT_S - 2)
    message = call_on_anns_session(store, "open")
    for _ in range(2):
        store.run(sessions.answer(message, 0, printed("", cpu_s=0.5)))

    store.live(5)
    store.run(sessions.end("s", "it was closed"))
    store.live(5)

    assert [(day.session_s, day.cpu_s) for day in ann.usage()] == [(2, 0.5), (3, 0)]


def test_stored_bytes_count_a_shared_blob_once_and_fall_as_records_go(store, ann):
    first, second = ann.upload(bytes(MIB), ttl_s=60), ann.upload(bytes(MIB), ttl_s=600)
    store.client.scoped("bob").upload(bytes(MIB))
    assert stored_by(store) == stored_by(store, "bob") == MIB

    job = ann.submit("1", files={"in": first})
    store.finish(store.start(), printed("", files={"out": store.put(b"x" * MIB)}))
    assert 2 * MIB < stored_by(store) < 2 * MIB + 2000

    job.delete()
    store.jump(61)
    assert stored_by(store) == MIB
    ann.delete_file(second.id)
    assert stored_by(store) == 0
    assert ann.usage()[0].peak_stored_bytes > 2 * MIB


def test_a_day_without_a_change_has_the_bytes_of_the_day_before(store, ann):
    ann.upload(bytes(1000), ttl_s=10 * DAY_S)

    store.jump(3 * DAY_S)

    assert [day.stored_bytes for day in ann.usage()] == [1000] * 4


@pytest.mark.parametrize("what", ["job", "file"])
def test_max_stored_mb_refuses_more_until_something_is_deleted(store, ann, what):
    store.client.set_owner("ann", max_stored_mb=1)
    kept = ann.upload(bytes(MIB - 10_000))
    more = b"x" * 50_000
    add = {"job": lambda: ann.submit("1", stdin=more), "file": lambda: ann.upload(more)}[what]

    with pytest.raises(QuotaExceeded, match="max_stored_mb") as refusal:
        add()

    assert refusal.value.retry_after_s > 0
    assert stored_by(store) == MIB - 10_000
    ann.submit("1", files={"in": kept}).delete()  # A blob that it has already takes no room.
    ann.delete_file(kept.id)
    add()


def test_usage_expires_in_the_end(store, ann):
    ann.submit("1").delete()

    store.jump((KEPT_DAYS - 1) * DAY_S)
    assert [day.day for day in ann.usage(since=date.min)] == [TODAY]
    store.jump(DAY_S)

    assert ann.usage(since=date.min) == []
    assert not store.keys("usage*")


@pytest.mark.parametrize(
    ("days", "why"),
    [({"since": START}, "datetime.date"), ({"since": TODAY, "until": date.min}, "swap")],
)
def test_bad_days_are_refused(ann, days, why):
    with pytest.raises(InvalidJob, match=why):
        ann.usage(**days)


def test_what_is_larger_than_the_whole_quota_is_not_to_be_retried(store, ann):
    store.client.set_owner("ann", max_stored_mb=1)

    with pytest.raises(InvalidJob, match="never fit") as refusal:
        ann.upload(bytes(MIB + 1))

    assert (refusal.value.quota, refusal.value.retry_after_s) == ("max_stored_mb", None)
