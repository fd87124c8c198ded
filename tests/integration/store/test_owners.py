"""What a scoped client sees, and stored files."""

import asyncio
import uuid

import pytest

from sandpool import AsyncClient, ConfigError, InvalidJob, NotFound, QueueFull
from sandpool.store import leases, sessions
from sandpool.store.sessions import CallRequest, SessionSpec
from tests.support.store import DAY_S
from tests.support.waiting import eventually


@pytest.fixture
def ann(store):
    return store.client.scoped("ann", max_queued=2)


@pytest.fixture
def bob(store):
    return store.client.scoped("bob")


def test_another_owners_records_do_not_exist(store, ann, bob):
    job, batch, file = ann.submit("1"), ann.submit_batch(["2"]), ann.upload(b"x")
    before = store.snapshot()
    handle, group = bob.job(job.id), bob.batch(batch.id)
    attempts = [
        *(handle.status, handle.info, handle.cancel, handle.retry, lambda: handle.result(0)),
        *(group.progress, group.handles, group.cancel, lambda: group.wait(0)),
        *(lambda: next(handle.events(0)), lambda: bob.job(batch.handles()[0].id).info()),
        *(lambda: bob.file(file.id), lambda: bob.delete_file(file.id)),
    ]

    for attempt in attempts:
        with pytest.raises(NotFound):
            attempt()

    assert (bob.cancel([job.id]), bob.jobs(), bob.files()) == (0, [], [])
    assert bob.status().oldest_waiting is None
    assert store.snapshot() == before
    assert (store.status(job.id), store.client.file(file.id)) == ("queued", file)


def test_the_script_itself_keeps_another_owner_out_of_a_session(store):
    id, spec = str(uuid.uuid4()), SessionSpec(runtime="python", limits={}, idle_timeout_s=9)
    store.run(sessions.create(id, "worker", spec, 60, {}), owner="ann")
    before = store.snapshot()

    assert not store.run(sessions.send(id, "call", CallRequest(kind="list"), ()), owner="bob")
    assert store.run(sessions.read(id), owner="bob")[0] == {}
    store.run(sessions.end(id, "it was closed", tell_worker=True), owner="bob")

    assert store.snapshot() == before
    store.run(sessions.end(id, "it was closed"))
    assert "sessions:ann" in before.keys() - store.keys()


def test_each_owner_has_its_own_idempotency_keys(store, ann, bob):
    ids = [each.submit("1", idempotency_key="k").id for each in (ann, ann, bob, store.client)]

    assert (ids[0] == ids[1], len(set(ids))) == (True, 3)


def test_the_bound_counts_only_an_owners_waiting_jobs(store, ann, bob):
    first, _ = ann.submit("1"), ann.submit("2")
    with pytest.raises(QueueFull, match="You may have 2"):
        ann.submit("3")
    with pytest.raises(InvalidJob, match="smaller batches"):
        ann.submit_batch(["1"] * 3)
    bob.submit("3")

    store.finish(store.start())
    third = ann.submit("3")

    with pytest.raises(QueueFull):
        first.retry()
    store.raw.delete(store.key(f"job:{third.id}"))  # As an evicting Redis would.
    assert first.retry().status() == "queued"


def test_an_owners_lists_follow_its_jobs_and_leave_nothing_behind(store, ann, bob):
    def listed():
        return [(info.id, info.status) for info in ann.jobs()]

    job = ann.submit("1", idempotency_key="k")
    assert listed() == [(job.id, "queued")]
    lease = store.start()
    assert listed() == [(job.id, "running")]
    store.run(leases.give_up(lease, "A fault.", back_off=False))
    assert listed() == [(job.id, "queued")]
    store.finish(store.start())
    store.jump(1)
    again = store.client.job(job.id).retry()  # The operator's retry is still the owner's job.
    again.cancel()
    assert listed() == [(again.id, "cancelled"), (job.id, "ok")]

    store.jump(DAY_S)
    store.reap()

    assert store.leftovers() == set()


def test_a_scope_is_well_named_cannot_be_left_and_closes_nothing(store, ann):
    for owner in ("", "a:b", "é", "x" * 129, None):
        with pytest.raises(ConfigError, match="An owner is"):
            store.client.scoped(owner)
    with pytest.raises(ConfigError, match="scoped already"):
        ann.scoped("bob")

    with ann:
        job = ann.submit("1")

    assert job.status() == "queued"


def test_a_file_is_stored_from_any_kind_of_content(ann, tmp_path):
    (path := tmp_path / "in.csv").write_text("é")
    first = ann.upload(path)

    others = [ann.upload(each) for each in ("é", "é".encode(), iter([b"\xc3", b"\xa9"]), first)]

    assert [file.path for file in others] == ["unnamed", "unnamed", "unnamed", "in.csv"]
    assert {ann.file(file.id).read_text() for file in others} == {"é"}
    assert {file.id for file in ann.files()} == {file.id for file in (first, *others)}
    assert (len(ann.files()), len(ann.files(limit=2))) == (5, 2)


def test_a_file_expires_and_its_blob_goes_once_nothing_needs_it(store, ann):
    brief, deleted = ann.upload(b"same", ttl_s=1000), ann.upload(b"same")
    job = ann.submit("1", files={"in": (given := ann.upload(b"input"))})
    ann.delete_file(deleted.id)
    ann.delete_file(given.id)

    def after(seconds):
        store.jump(seconds)
        store.reap()
        store.collect()
        return store.blobs()

    assert after(999) == {brief.sha256, given.sha256}
    store.jump(1)
    with pytest.raises(NotFound):
        ann.file(brief.id)  # Even before a reaper has come by.
    assert (ann.files(), after(0)) == ([], {given.sha256})
    with pytest.raises(NotFound, match="has expired"):
        ann.upload(brief)
    job.cancel()
    assert after(DAY_S) == set()
    assert store.leftovers() == set()


def test_an_async_upload_that_fails_or_is_cancelled_stores_nothing(store):
    settings = store.settings
    client = AsyncClient(settings.redis_url, blob_url=store.blob_dir, namespace=store.namespace)

    async def chunks(then):
        yield b"part"
        await then()

    async def fail():
        raise OSError("The source broke.")

    async def main():
        async with client:
            with pytest.raises(OSError, match="source broke"):
                await client.upload(chunks(fail))
            upload = asyncio.create_task(client.upload(chunks(lambda: cancel(upload))))
            await asyncio.wait([upload])
            return upload.cancelled(), await client.files()

    async def cancel(task):
        task.cancel()
        await asyncio.Event().wait()

    assert asyncio.run(main()) == (True, [])
    eventually(lambda: not list(store.blob_dir.glob("*/*/*")))
