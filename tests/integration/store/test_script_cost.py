"""Redis serves nobody else during a script, so none may do the heavy work of many jobs."""

import pytest

from sandpool import File, Job, RedisUnavailable
from sandpool.store import blobs, leases
from sandpool.store.connection.errors import TooFewReplicas
from sandpool.store.output import Chunk
from tests.support.store import DAY_S

DIGESTS = [f"{number:064x}" for number in range(1000)]
JOBS = 12


def pins_changed(store):
    return store.raw.info("commandstats").get("cmdstat_hincrby", {"calls": 0})["calls"]


def costs(store, action):
    """How many pins and other counters each script of `action` changes."""
    counts, evalsha = [], store.raw.evalsha

    def counting(*arguments):
        before = pins_changed(store)
        reply = evalsha(*arguments)
        counts.append(pins_changed(store) - before)
        return reply

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.raw, "evalsha", counting)
        action()
    return counts


def heavy_jobs(store, **fields):
    store.run(blobs.reserve(DIGESTS))
    files = {each: File(id=each, path="f", size_bytes=1, sha256=each) for each in DIGESTS}
    return [Job(code="pass", files=files, **fields)] * JOBS


def test_a_batch_pins_each_of_its_shared_blobs_once_for_all_its_jobs(store):
    jobs = heavy_jobs(store)

    counts = costs(store, lambda: store.client.submit_batch(jobs))

    assert sum(counts) < 3 * len(DIGESTS)  # Once for the jobs, and once for their owner.
    assert int(store.raw.hget(store.key("blob-pins"), DIGESTS[0])) == JOBS + 2


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_jobs_with_many_blobs_end_a_few_at_a_time(store, ending):
    batch = store.client.submit_batch(heavy_jobs(store, start_within_s=2))

    counts = costs(store, batch.cancel if ending == "cancel" else lambda: store.live(5))

    assert max(counts) < sum(counts) / 2
    assert batch.progress().statuses == {"cancelled": JOBS}
    store.jump(DAY_S)
    store.live(3)
    store.collect()
    assert not store.keys() & {"blob-pins", "blobs", "reservations"}


def test_all_of_an_unconfirmed_batch_is_cancelled_however_many_blobs_it_has(store, monkeypatch):
    jobs, evalsha = heavy_jobs(store), store.raw.evalsha

    def unconfirmed(sha, keys, operation, *arguments):
        reply = evalsha(sha, keys, operation, *arguments)
        if operation == "submit":
            raise TooFewReplicas(0, 1)
        return reply

    monkeypatch.setattr(store.raw, "evalsha", unconfirmed)
    monkeypatch.setattr("sandpool.client.base.CALL_RETRY_S", 0)
    with pytest.raises(RedisUnavailable, match="too few replicas"):
        store.client.submit_batch(jobs)

    assert [job.status for job in store.client.jobs()] == ["cancelled"] * JOBS


def test_a_large_reservation_is_unpinned_a_part_at_a_time(store):
    reservation = blobs.Reservation()
    store.run(blobs.reserve([f"{number:064x}" for number in range(6000)], reservation))
    store.run(blobs.release(reservation))

    counts = costs(store, store.collect)

    assert max(counts) < sum(counts) == 6000


def test_lapsed_jobs_with_much_output_are_requeued_a_few_at_a_time(store):
    store.add_worker(8)
    store.live(7)
    for _ in range(8):
        store.submit()
        store.run(leases.add_output(store.start(), [Chunk("stdout", 0, bytes(4 * 1024 * 1024))]))

    assert 0 < len(store.live(6)) < 8
    store.live(1)
    assert len(store.messages("retry")) == 8
