"""A named owner adopts a key of SANDPOOL_API_KEYS, with all that the key has made."""

import pytest

from sandpool import ConfigError, Job, NotFound
from sandpool.models.key import digest_of, unnamed_owner
from tests.support.store import printed

KEY = "a-key-from-the-environment"
FORMER = unnamed_owner(digest_of(KEY))


@pytest.fixture
def former(store):
    return store.client.scoped(FORMER)


@pytest.fixture
def ann(store):
    return store.client.scoped("ann")


def test_all_that_the_key_has_made_becomes_the_owners(store, former, ann):
    ended = former.submit("1", idempotency_key="once")
    store.finish(store.start(), printed("kept", cpu_s=2))
    former.submit("2")
    running = store.start()
    batch = former.submit_batch([Job(code="3")] * 700)
    file = former.upload(b"file")
    stored = former.usage()[0].stored_bytes

    adopted = store.client.adopt_key("ann", KEY)

    assert (adopted.jobs, adopted.files) == (702, 1)
    assert ann.job(ended.id).result(0).stdout == "kept"
    assert ann.submit("1", idempotency_key="once").id == ended.id
    assert ann.file(file.id).read() == b"file"
    assert {job.owner for job in ann.jobs(limit=None)} == {"ann"}
    owner = store.client.owner("ann")
    assert (owner.running, owner.queued, owner.stored_bytes) == (1, 700, stored)
    store.finish(running)
    store.drain(3)
    assert ann.batch(batch.id).progress().statuses["ok"] == 3
    assert [(day.owner, day.jobs, day.cpu_s) for day in store.client.usage()] == [
        ("ann", {"ok": 5}, 2)
    ]


def test_a_server_that_has_not_yet_heard_of_it_writes_for_the_new_owner(store, former, ann):
    store.client.adopt_key("ann", KEY)

    handle = former.submit("1")

    assert ann.job(handle.id).info().owner == "ann"


def test_a_key_is_adopted_once(store):
    first = store.client.adopt_key("ann", KEY)

    assert store.client.adopt_key("ann", KEY).id == first.id
    with pytest.raises(ConfigError, match="another owner"):
        store.client.adopt_key("bob", KEY)


def test_deleting_the_owner_deletes_what_it_adopted(store, former):
    batch = former.submit_batch([Job(code="1")])
    store.drain()
    store.client.adopt_key("ann", KEY)

    store.client.delete_owner("ann")

    with pytest.raises(NotFound):
        store.client.batch(batch.id).progress()
    assert not [name for name in store.keys("*") if FORMER in name or name.startswith("job:")]


def test_the_former_name_is_no_longer_an_owner_to_list_or_delete(store, former, ann):
    store.client.set_owner(FORMER, max_running=1)
    batch = former.submit_batch([Job(code="1")])
    store.client.adopt_key("ann", KEY)

    with pytest.raises(ConfigError, match="adopted by ann"):
        store.client.delete_owner(FORMER)

    assert [owner.name for owner in store.client.owners()] == ["ann"]
    assert ann.batch(batch.id).progress().total == 1
