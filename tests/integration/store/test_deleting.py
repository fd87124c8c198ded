"""Deleting a job, and all that an owner has."""

import pytest

from sandpool import ConfigError, InvalidJob, Job, NotFound
from sandpool.store import leases, sessions
from tests.support.store import printed

LARGE = b"x" * 40_000
SECRET = "a secret of the owner"


@pytest.fixture
def ann(store):
    return store.client.scoped("ann")


def traces(store, text):
    """The keys that have the text in their name or content."""
    return {name for name, content in store.snapshot().items() if text in f"{name} {content}"}


@pytest.mark.parametrize("state", ["queued", "running", "ended"])
def test_a_deleted_job_leaves_neither_its_text_nor_its_files(store, ann, state):
    handle = ann.submit(SECRET, stdin=LARGE, idempotency_key="once")
    lease = state != "queued" and store.start()
    if state == "ended":
        store.finish(lease, printed(SECRET, files={"out": store.put(b"made")}))
        store.jump(600)  # Until the reservation of `put` ends.

    handle.delete()
    store.collect()

    assert traces(store, SECRET) == traces(store, handle.id) == store.blobs() == set()
    assert ann.jobs() == []
    for ask in (handle.status, handle.delete):
        with pytest.raises(NotFound):
            ask()
    assert not lease or store.run(leases.renew([lease])) == ["lost"]
    assert ann.submit("another", idempotency_key="once").id != handle.id


def test_a_blob_stays_for_the_other_jobs_and_owners_that_have_it(store, ann):
    first, second = ann.submit("1", stdin=LARGE), ann.submit("2", stdin=LARGE)
    other = store.client.scoped("bob").submit("3", stdin=LARGE)
    store.drain()

    for handle in (first, second, other):
        store.collect()
        assert len(store.blobs()) == 1
        handle.delete()

    store.collect()
    assert store.blobs() == set()


def test_a_job_whose_retry_was_deleted_is_retried_anew_within_its_quotas(store, ann):
    handle = ann.submit("pass", priority="high")
    store.drain()
    handle.retry().delete()

    store.client.set_owner("ann", max_priority="low")
    with pytest.raises(InvalidJob, match="max_priority"):
        handle.retry()
    store.client.set_owner("ann", max_priority="high")
    assert handle.retry().status() == "queued"


def test_an_owner_deletes_nothing_of_another(store, ann):
    handle, bob = ann.submit("1"), store.client.scoped("bob")

    with pytest.raises(NotFound):
        bob.job(handle.id).delete()
    for name in ("ann", "bob"):
        with pytest.raises(ConfigError):
            bob.delete_owner(name)

    assert handle.status() == "queued"


def test_a_batch_ends_although_one_of_its_jobs_is_deleted(store, ann):
    batch = ann.submit_batch([Job(code="1")] * 2)
    deleted, kept = batch.handles()

    deleted.delete()
    store.drain()

    assert batch.progress().statuses == {"ok": 1, "cancelled": 1}
    assert kept.result(0).ok


def fill(store, owner):
    """Give an owner one of everything, and more waiting jobs than one step deletes."""
    client = store.client.scoped(owner)
    store.client.set_owner(owner, max_running=1, max_requests_per_s=5)
    store.client.create_key(owner)
    store.client.rotate_webhook_secret(owner)
    hook = {"webhook_url": "https://example.com/hook"}
    client.submit(owner, stdin=LARGE + owner.encode(), idempotency_key="once", **hook)
    store.drain()
    client.submit(owner)
    store.start()
    client.upload(owner)
    spec = sessions.SessionSpec(runtime="python", limits={}, idle_timeout_s=60)
    store.run(sessions.create(f"{owner}-s", "worker", spec, 60, {}), owner=owner)
    request = sessions.CallRequest(kind="read", path=owner)
    store.run(sessions.send(f"{owner}-s", f"{owner}-call", request, {}), owner=owner)
    return client.submit_batch([Job(code=owner)] * 600, idempotency_key="batch", **hook)


def test_deleting_an_owner_leaves_no_trace_of_it_and_all_of_the_others(store):
    store.add_worker(2)
    kept = fill(store, "kept")
    before, blobs = (store.client.owner("kept"), store.client.usage("kept")), store.blobs()
    fill(store, "leaver")

    for _ in range(2):
        store.client.delete_owner("leaver")
    store.collect()

    assert traces(store, "leaver") == {"calls:worker"}  # It tells the worker to close the session.
    assert store.blobs() == blobs
    assert (store.client.owner("kept"), store.client.usage("kept")) == before
    assert [len(store.client.keys(owner)) for owner in ("kept", None)] == [1, 1]
    assert kept.progress().total == 600
