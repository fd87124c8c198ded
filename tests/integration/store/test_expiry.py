from contextlib import closing
from datetime import UTC, datetime

import pytest

from sandpool import Case, NotFound
from sandpool.models.reports import Delivery
from sandpool.store import fleet, leases, sessions, webhooks
from sandpool.store.output import Chunk
from sandpool.store.records import StoredRun
from sandpool.store.sessions import CallRequest, SessionSpec
from sandpool.transport.redis.codec import JobEncoder
from sandpool.transport.redis.sessions import RedisCall
from sandpool_worker.execution.storage import Storage
from tests.support.store import DAY_S, printed

LARGE = "x" * 100_000
HOOK = "http://127.0.0.1:1/never-sent"


@pytest.fixture(autouse=True)
def _loopback_is_allowed(monkeypatch):
    monkeypatch.setenv("SANDPOOL_WEBHOOK_ALLOW", "127.0.0.1")


def wait(store, seconds):
    store.jump(seconds)
    store.reap()
    store.collect()


def only(step):
    return (yield step)


def report(store, hook, state, retry_in_s=0):
    delivery = Delivery(at=datetime.now(UTC), status_code=200 if state == "delivered" else 500)
    store.run(webhooks.report(hook, delivery, state, retry_in_s))


def test_a_result_its_files_and_its_key_last_a_day_from_the_end_of_the_job(store):
    job = store.submit(idempotency_key="key")
    store.jump(DAY_S / 2)
    store.finish(store.start(), printed("42", files={"out": store.put(b"file")}))

    wait(store, DAY_S - 600)
    assert store.result(job).files["out"].read() == b"file"
    assert "started" in [event.type for event in store.client.job(job).events(0)]
    assert store.submit(idempotency_key="key") == job

    wait(store, 600)
    with pytest.raises(NotFound, match="expire"):
        store.result(job)
    assert (store.client.jobs(), store.blobs()) == ([], set())
    assert store.submit(idempotency_key="key") != job


def test_blobs_go_with_a_result_whose_ttl_is_shorter_than_a_reservation(store):
    settings = store.settings.model_copy(update={"result_ttl_s": 5})
    store.run(fleet.publish(settings, []))
    store.submit(stdin=LARGE)
    store.client.upload(b"uploaded")
    with closing(Storage(store.client._connection, store.blob_dir)) as storage:
        output = storage.put(LARGE.upper().encode())
        wait(store, 0)
        assert store.finish(store.start(), StoredRun(status="ok", stdout=output))

    wait(store, 4)
    assert len(store.blobs()) == 3
    wait(store, 1)
    assert store.blobs() == set()


@pytest.mark.parametrize("waited_s", [0, 3600])
@pytest.mark.parametrize("ending", ["answered", "lost"])
def test_the_input_of_a_call_stays_while_it_waits_and_goes_when_it_ends(store, ending, waited_s):
    spec = SessionSpec(runtime="python", limits={}, idle_timeout_s=60)
    store.run(sessions.create("session", "worker", spec, 5, {}))
    encoder = JobEncoder(store.blob_dir, {})
    files = store.run(encoder.contents({"in": LARGE}))
    call = RedisCall(
        store.client._transport, "session", CallRequest(kind="write", files=files), encoder
    )
    store.run(only(next(call.next_events())))

    wait(store, waited_s)
    assert len(store.blobs()) == 1
    if ending == "answered":
        (posted,) = store.run(sessions.receive("worker", b"0-0", 0))
        store.run(sessions.answer(posted, 0, printed("")))
    else:
        store.run(sessions.end("session", "it was closed"))
    store.collect()

    assert store.blobs() == set()


def test_a_queued_job_its_inputs_and_its_key_never_expire(store):
    job = store.submit(stdin=LARGE, idempotency_key="key")
    inputs = store.blobs()

    wait(store, 1000 * DAY_S)

    assert store.blobs() == inputs != set()
    assert store.submit(stdin=LARGE, idempotency_key="key") == job
    assert store.finish(store.start())


def test_a_batch_lasts_a_day_from_the_end_of_its_last_job(store):
    batch = store.client.submit_batch(["1", "2"], idempotency_key="key")
    store.finish(store.start())
    wait(store, 3 * DAY_S)
    store.finish(store.start())

    wait(store, DAY_S - 600)
    assert batch.progress().statuses == {"ok": 2}
    assert store.client.submit_batch(["1", "2"], idempotency_key="key").id == batch.id

    wait(store, 600)
    with pytest.raises(NotFound):
        batch.progress()


def test_a_retry_keeps_the_inputs_past_the_expiry_of_the_first_job(store):
    handle = store.client.submit("pass", stdin=LARGE)
    handle.cancel()
    wait(store, DAY_S - 600)
    handle.retry()

    wait(store, 10 * DAY_S)

    assert len(store.blobs()) == 1


def test_a_webhook_outlives_its_job_and_comes_due_again_if_its_sender_dies(store):
    job = store.submit(webhook_url=HOOK)
    store.finish(store.start(), printed("42"))
    wait(store, 3 * DAY_S)

    first = store.run(webhooks.take(20))
    store.jump(19)
    assert store.run(webhooks.take(20)) is None
    store.jump(1)
    second = store.run(webhooks.take(20))
    assert second == first
    assert (second.subject_id, second.record["status"]) == (job, "ok")

    report(store, second, "pending", 30)
    report(store, first, "abandoned")  # The first sender was only slow, and its report is stale.
    store.jump(30)
    assert store.run(webhooks.take(20)).record["tries"] == "1"


def test_no_key_and_no_blob_is_left_once_everything_has_expired(store):
    store.submit(stdin=LARGE, webhook_url=HOOK, idempotency_key="key")
    lease = store.start()
    store.run(leases.add_output(lease, [Chunk("stdout", 0, b"live")]))
    store.run(leases.attach_blobs(lease, {store.put(b"of a case").digest: 1}))
    store.finish(lease, printed("42", files={"out": store.put(b"file")}))
    store.client.submit_batch(["1", "2"], webhook_url=HOOK, idempotency_key="key").cancel()
    store.submit(start_within_s=1, cases=[Case(stdin=LARGE + "y")])
    store.live(1)
    slow = store.submit()
    store.pop()
    store.live(1)  # Long enough to be suspected of being lost.
    store.finish(store.run(leases.claim(slow, "worker")))
    store.submit()
    for _ in range(4):
        store.start()
        store.live(8)
    store.put(b"from a producer that died")
    while hook := store.run(webhooks.take(20)):
        report(store, hook, "delivered")

    wait(store, DAY_S)

    assert store.leftovers() == set()
    assert store.blobs() == set()
