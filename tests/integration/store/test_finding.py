"""Listing jobs by owner, runtime, status and time, a page at a time."""

from datetime import UTC, datetime, timedelta

import pytest

from sandpool import InvalidJob, Job
from tests.support.store import DAY_S, START_MS

START = datetime.fromtimestamp(START_MS / 1000, UTC)


def found(client, *status, **filters):
    return [job.id for job in client.jobs(status or None, **filters)]


def pages(client, size, **filters):
    cursor = None
    while page := client.jobs(limit=size, cursor=cursor, **filters):
        yield [job.id for job in page]
        cursor = page[-1].cursor


@pytest.mark.parametrize("later_jobs", [0, 1200])
def test_each_filter_narrows_the_list_however_many_jobs_came_since(store, later_jobs):
    ids = []
    for owner, runtime in [("ann", "python"), ("bob", "python"), ("ann", "bash"), ("ann", "bash")]:
        ids.append(store.client.scoped(owner).submit("1", runtime=runtime).id)
        store.jump(10)
    first, second, third, fourth = ids
    store.client.cancel([second, third])
    if later_jobs:
        store.client.submit_batch([Job(code="1", runtime="c")] * later_jobs)
    client, at = store.client, lambda seconds: START + timedelta(seconds=seconds)

    assert found(client, owner="ann") == [fourth, third, first]
    assert found(client, runtime="python") == [second, first]
    assert found(client, "cancelled") == [third, second]
    assert found(client, "queued", owner="ann", runtime="bash") == [fourth]
    assert found(client, since=at(10), until=at(30)) == [third, second]
    assert found(client, owner="nobody") == []
    assert [job.owner for job in client.jobs("cancelled")] == ["ann", "bob"]
    assert found(client.scoped("bob")) == [second]
    assert found(client.scoped("bob"), owner="ann") == []


@pytest.mark.parametrize(("count", "size"), [(10, 3), (1500, 400)])
def test_pages_have_each_job_once_while_jobs_come_and_end(store, count, size):
    batch = store.client.submit_batch([Job(code="1")] * count)  # All in one millisecond.
    seen = []

    for page in pages(store.client, size):
        seen += page
        store.jump(1)
        store.submit()
        store.drain(2)

    assert sorted(seen) == sorted(handle.id for handle in batch.handles())


def test_an_expired_job_is_not_listed_and_leaves_the_indexes(store):
    store.client.scoped("ann").submit("1").cancel()

    store.jump(DAY_S)

    assert found(store.client) == found(store.client, owner="ann") == []
    store.reap()
    assert not store.keys("submissions*")


@pytest.mark.parametrize(
    ("filters", "why"),
    [
        ({"owner": ""}, "empty"),
        ({"owner": "a b"}, "No owner"),
        ({"since": datetime(2030, 1, 1)}, "time zone"),
        ({"since": START, "until": START - timedelta(1)}, "swap"),
        ({"cursor": "next"}, "no cursor"),
    ],
)
def test_a_bad_filter_is_refused(store, filters, why):
    with pytest.raises(InvalidJob, match=why):
        store.client.jobs(**filters)


def test_status_has_the_busiest_owners_and_a_scoped_client_only_its_own(store):
    for owner, count in [("ann", 1), ("bob", 3)]:
        store.client.scoped(owner).submit_batch([Job(code="1")] * count)
    store.start()

    def loads(client):
        return [(each.name, each.running, each.queued) for each in client.status().owners]

    assert loads(store.client) == [("bob", 0, 3), ("ann", 1, 0)]
    assert loads(store.client.scoped("ann")) == [("ann", 1, 0)]
