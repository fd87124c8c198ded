"""`sandpool_owner_jobs`, on workers and servers, and who may read the names in it."""

import pytest

from sandpool.store import leases
from sandpool_worker.metrics import Metrics
from tests.support.scrapes import scrape, worker_endpoint
from tests.support.server import Server
from tests.support.store import Store
from tests.support.waiting import eventually

LISTED_KEY = "a-key-in-the-environment"


def owner_jobs(http):
    return {
        (sample.labels["owner"], sample.labels["state"]): sample.value
        for sample in scrape(http)
        if sample.name == "sandpool_owner_jobs"
    }


@pytest.fixture
def store(bare_fleet):
    store = Store(bare_fleet.redis.url, bare_fleet.blob_dir)
    store.add_worker(slots=2)
    yield store
    store.close()


@pytest.fixture
def worker(store):
    with worker_endpoint(Metrics([]), store.client._connection, store.workers["worker"]) as http:
        yield http


def test_a_worker_counts_an_owners_jobs_until_they_have_ended(store, worker):
    store.client.scoped("acme").submit("pass")
    lease = store.start()
    store.client.scoped("acme").submit("pass")
    store.client.scoped("acme").submit("pass")
    store.client.scoped("zenith").submit("pass")

    assert owner_jobs(worker) == {
        ("acme", "running"): 1,
        ("acme", "queued"): 2,
        ("zenith", "running"): 0,
        ("zenith", "queued"): 1,
    }

    store.finish(lease)
    store.drain()

    assert owner_jobs(worker) == {}


def test_only_the_20_busiest_owners_have_series(store, worker):
    for number in [*range(30), *range(20)]:
        store.client.scoped(f"owner-{number}").submit("pass")

    assert {owner for owner, _ in owner_jobs(worker)} == {f"owner-{n}" for n in range(20)}


def test_a_server_names_owners_only_to_a_key_made_for_metrics(bare_fleet):
    client = bare_fleet.client
    first, *_ = [client.scoped("acme").submit("pass") for _ in range(3)]
    client._connection.run(leases.claim(first.id, "worker"))
    customer, monitor = client.create_key("zenith"), client.create_key("ops", metrics=True)

    with Server(bare_fleet, api_keys=LISTED_KEY) as server:
        named = eventually(lambda: owner_jobs(server.http(monitor.key)))
        listed, refused = (server.http(key).get("/metrics") for key in (LISTED_KEY, customer.key))

    assert named == {("acme", "running"): 1, ("acme", "queued"): 2}
    assert (listed.status_code, refused.status_code) == (200, 403)
    assert "sandpool_jobs_queued 2.0" in listed.text
    assert "acme" not in listed.text + refused.text


def test_a_server_without_keys_names_no_owner(bare_fleet):
    bare_fleet.client.scoped("acme").submit("pass")

    with Server(bare_fleet) as server:
        http = server.http()
        eventually(lambda: "sandpool_jobs_queued 1.0" in http.get("/metrics").text)

        assert "acme" not in http.get("/metrics").text
