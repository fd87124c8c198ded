"""What survives the promotion of a lagging replica. The tests play the worker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sandpool import AsyncClient, Client, NotFound, RedisUnavailable
from sandpool.settings import Settings
from sandpool.store import fleet, leases, webhooks
from sandpool.store.commands import ReadStream, ScriptCall
from sandpool.store.connection import Connection, replication
from tests.support.replication import Group
from tests.support.store import printed
from tests.support.waiting import eventually

TOO_FEW = r"too few replicas that keep up \(0, and SANDPOOL_REDIS_REPLICAS is 1\)"


@pytest.fixture
def group(tmp_path):
    with Group(tmp_path, replicas=1) as made:
        yield made


@pytest.fixture
def impatient(monkeypatch):
    """Call this once a replica is held back, so that the refusals come at once."""

    def hurry():
        monkeypatch.setattr(replication, "_WAIT_MS", 20)
        monkeypatch.setattr("sandpool.client.base.CALL_RETRY_S", 0)
        return monkeypatch.undo

    return hurry


def join(group, replicas):
    """A worker's connection, and a producer that has only the worker's word for the setting."""
    settings = Settings(redis_url=group.url, redis_replicas=replicas)
    worker = Connection(settings)
    worker.run(fleet.publish(settings, []))
    return worker, Client(group.url)


def promote(group, lagging):
    """Returns the old primary."""
    old = group.kill_primary()
    group.release(lagging)
    assert group.fail_over(old) is lagging
    return old


def test_without_the_setting_a_failover_takes_back_jobs_and_results(group):
    worker, client = join(group, replicas=0)
    kept = client.submit("pass")
    lease = worker.run(leases.claim(kept.id, "worker"))
    group.await_replicas()
    (replica,) = group.replicas
    group.hold_back(replica)
    lost = client.submit("pass")
    worker.run(leases.finish(lease, printed("first")))
    assert kept.result(0).stdout == "first"

    promote(group, replica)

    assert kept.status() == "running"
    with pytest.raises(NotFound):
        lost.status()


def test_nobody_is_shown_a_result_that_a_failover_can_take_back(group, impatient, monkeypatch):
    monkeypatch.setenv("SANDPOOL_WEBHOOK_ALLOW", "127.0.0.1")
    worker, client = join(group, replicas=1)
    batch = client.submit_batch(["pass"], webhook_url="http://127.0.0.1:1/never-sent")
    (job_id,) = [each.id for each in client.jobs()]
    job = client.job(job_id)
    lease = worker.run(leases.claim(job_id, "worker"))
    (replica,) = group.replicas
    group.hold_back(replica)
    be_patient = impatient()

    for _ in range(2):  # The second time it writes nothing, and must wait all the same.
        with pytest.raises(RedisUnavailable, match=TOO_FEW):
            Connection(Settings(redis_url=group.url)).run(leases.finish(lease, printed("lost")), 0)
    assert group.primary.client.hget(f"sandpool:job:{job_id}", "status") == "ok"

    def read_events():
        yield ReadStream(f"events:{job_id}", b"0-0", 100, 0)

    for read in (
        lambda: job.result(0),
        lambda: asyncio.run(AsyncClient(group.url).job(job_id).result(0)),
        lambda: worker.run(read_events(), 0),
        lambda: worker.run(webhooks.take(1), 0),
        *(job.status, job.info, client.jobs, batch.progress, client.status),
    ):
        with pytest.raises(RedisUnavailable, match=TOO_FEW):
            read()
    assert worker.run(leases.renew([lease]), 0) == ["lost"]  # Signs of life do not wait.

    be_patient()
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(job.result, 60)
        old = promote(group, replica)
        assert replica.client.hget(f"sandpool:job:{job_id}", "status") == "running"
        storing = threads.submit(worker.run, leases.finish(lease, printed("kept")), 60)
        old.start()
        old.client.replicaof("127.0.0.1", replica.port)  # Sentinel would take ten seconds.

        assert storing.result()
        assert (reading.result().stdout, reading.result().attempts) == ("kept", 1)


def test_acknowledged_jobs_survive_although_one_replica_lags(tmp_path):
    with Group(tmp_path, replicas=2) as group:
        _, client = join(group, replicas=1)
        lagging, current = group.replicas
        group.hold_back(lagging)
        eventually(lambda: group.primary.client.info("replication")["connected_slaves"] == 1)
        ids = {client.submit("pass").id for _ in range(10)}

        old = group.kill_primary()
        group.release(lagging)

        assert group.fail_over(old) is current
        group.await_replicas()
        assert {job.id for job in client.jobs("queued")} == ids


def test_repeating_a_submit_that_was_not_confirmed_makes_one_job(group, impatient):
    _, client = join(group, replicas=1)
    (replica,) = group.replicas
    primary = group.primary.client
    perform = client._connection._perform

    def fail_midway(action):
        step = getattr(action, "command", None)
        if isinstance(step, ScriptCall) and step.operation == "submit":
            group.hold_back(replica)
            undo.append(impatient())
        return perform(action)

    client._connection._perform = fail_midway
    for key in (None, "once"):
        undo = []
        with pytest.raises(RedisUnavailable, match=TOO_FEW):
            client.submit("pass", idempotency_key=key)
        before = primary.keys("sandpool:job:*")
        with pytest.raises(RedisUnavailable, match=TOO_FEW):
            client.submit("pass")
        assert sorted(primary.keys("sandpool:job:*")) == sorted(before)
        undo[0]()
        group.release(replica)
        group.await_replicas()
    client._connection._perform = perform

    again = client.submit("pass", idempotency_key="once")

    assert [job.id for job in client.jobs("queued")] == [again.id]
    assert [job.attempts for job in client.jobs("cancelled")] == [0]


def test_a_submit_outlasts_a_lag_and_a_full_redis_still_confirms(group):
    worker, client = join(group, replicas=1)
    (replica,) = group.replicas
    primary = group.primary.client
    group.hold_back(replica)
    with ThreadPoolExecutor() as threads:
        submitting = threads.submit(client.submit, "pass")
        eventually(lambda: primary.info("clients")["blocked_clients"])
        group.release(replica)
        job = submitting.result()
    assert replica.client.zrange("sandpool:status:queued", 0, -1) == [job.id]

    primary.script_flush()
    primary.config_set("maxmemory", 1)

    assert worker.run(leases.finish(worker.run(leases.claim(job.id, "worker")), printed("42")))
    assert job.result(0).stdout == "42"


def test_a_producers_own_setting_wins_and_workers_can_turn_it_off(store, impatient, monkeypatch):
    def accepts():
        with suppress(RedisUnavailable):
            return Client(store.settings.redis_url, namespace=store.namespace).submit("pass")

    impatient()
    store.run(fleet.publish(store.settings.model_copy(update={"redis_replicas": 1}), []))
    assert not accepts()
    with monkeypatch.context() as patch:
        patch.setenv("SANDPOOL_REDIS_REPLICAS", "0")
        assert accepts()

    store.run(fleet.publish(store.settings, []))

    assert accepts()
