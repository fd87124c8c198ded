import os
import stat
import time

import pytest

from sandpool import File, InvalidJob
from sandpool.errors import BlobStoreError
from sandpool.store import blobs, leases
from sandpool.store.commands import Pause, ScriptCall, call
from tests.support.store import DAY_S, printed

LARGE = b"x" * 100_000
RESERVATION_S = 600


class Stepper:
    """An operation that the test takes forward one step at a time."""

    def __init__(self, store, steps):
        self._store, self._steps = store, steps
        self.next_step = next(steps)

    def step(self):
        def only(step):
            return (yield step)

        waits = isinstance(self.next_step, Pause)
        try:
            self.next_step = self._steps.send(
                None if waits else self._store.run(only(self.next_step))
            )
        except StopIteration:
            self.next_step = None

    def finish(self):
        for _ in range(20):
            if self.next_step is None:
                return True
            self.step()
        return False


def test_a_blob_that_two_jobs_share_stays_until_the_later_expires(store):
    first, second = store.submit(stdin=LARGE), store.submit(stdin=LARGE)
    store.client.cancel([first])
    store.jump(2 * DAY_S)
    store.collect()
    assert len(store.blobs()) == 1

    store.client.cancel([second])
    store.jump(DAY_S - 1)
    store.collect()
    assert len(store.blobs()) == 1
    store.jump(1)
    store.collect()
    assert store.blobs() == set()


@pytest.mark.parametrize("writer_steps", range(4))
@pytest.mark.parametrize("collector_steps", range(3))
def test_a_writer_that_races_the_collector_keeps_its_blob(store, writer_steps, collector_steps):
    digest = store.put(LARGE).digest
    store.jump(RESERVATION_S)
    collector = Stepper(store, blobs.collect(store.folder))
    writer = Stepper(store, blobs.put(store.folder, [LARGE]))

    for stepper in [collector] * collector_steps + [writer] * writer_steps:
        stepper.step()
    assert collector.finish()
    assert writer.finish()

    assert store.blobs() == {digest}


def test_the_blobs_of_a_collector_that_died_are_freed_for_writers_and_collectors(store):
    wanted = store.put(LARGE).digest
    store.put(b"unwanted")
    store.jump(RESERVATION_S)
    store.run(call("mark_blobs"))
    writer = Stepper(store, blobs.put(store.folder, [LARGE]))
    assert not writer.finish()

    store.jump(20)
    assert writer.finish()
    store.collect()

    assert store.blobs() == {wanted}


def test_a_collector_that_wakes_late_does_not_let_a_writer_under_another(store):
    digest = store.put(LARGE).digest
    store.jump(RESERVATION_S)
    frozen = Stepper(store, blobs.collect(store.folder))
    while not (
        isinstance(frozen.next_step, ScriptCall) and frozen.next_step.operation == "forget_blobs"
    ):
        frozen.step()
    store.jump(21)
    second = Stepper(store, blobs.collect(store.folder))
    second.step()
    frozen.finish()

    writer = Stepper(store, blobs.put(store.folder, [LARGE]))
    writer.finish()
    second.finish()
    writer.finish()

    assert store.blobs() == {digest}


@pytest.mark.parametrize("named_by", ["the result", "a case"])
def test_a_worker_that_outlasts_its_reservation_runs_the_job_again(store, named_by):
    job = store.submit()
    lease = store.start()
    file = store.put(b"file")
    store.jump(RESERVATION_S)
    store.collect()

    if named_by == "a case":
        store.run(leases.attach_blobs(lease, {file.digest: 1}))
    run = printed("", files={"out": file} if named_by == "the result" else {})

    assert not store.finish(lease, run)
    assert store.messages("retry") == [job]


def test_one_writers_release_leaves_a_blob_to_another_writer(store):
    first, second = blobs.Reservation(), blobs.Reservation()
    for reservation in (first, first, second):
        store.run(blobs.put(store.folder, [LARGE], reservation))

    store.run(blobs.release(first))
    store.collect()
    assert len(store.blobs()) == 1

    store.run(blobs.release(second))
    store.collect()
    assert store.blobs() == set()


def test_a_release_does_not_cut_short_what_an_earlier_release_reserved(store):
    reservation = blobs.Reservation()
    digest = store.run(blobs.put(store.folder, [LARGE], reservation)).digest
    store.raw.zadd(store.key("blobs"), {digest: store.raw.now_ms + RESERVATION_S * 1000})

    store.run(blobs.release(reservation))
    store.collect()

    assert store.blobs() == {digest}


def test_the_files_of_early_cases_stay_however_long_the_job_runs(store):
    store.submit()
    digest = store.put(b"file").digest
    store.run(leases.attach_blobs(store.start(), {digest: 1}))

    store.jump(10 * DAY_S)
    store.collect()

    assert store.blobs() == {digest}


def test_the_inputs_of_a_backlog_do_not_hold_up_the_collection_of_other_blobs(store):
    store.submit()
    inputs = [f"{number:064x}" for number in range(1000)]
    store.run(blobs.reserve(inputs))
    store.run(leases.attach_blobs(store.start(), dict.fromkeys(inputs, 1)))
    store.jump(1)
    store.put(b"unwanted")

    store.jump(RESERVATION_S)
    store.collect()

    assert store.blobs() == set()


def test_a_job_cannot_name_a_file_that_has_been_collected(store):
    job = store.submit()
    store.finish(store.start(), printed("", files={"out": store.put(b"file")}))
    file = store.result(job).files["out"]
    store.jump(DAY_S)
    store.collect()

    with pytest.raises(InvalidJob, match="expired"):
        store.submit(files={"in": file})


def test_only_abandoned_staging_files_are_swept(store):
    old, new = store.folder.stage([b"old"]), store.folder.stage([b"new"])
    os.utime(old.path, (0, time.time() - 2 * DAY_S))

    store.folder.sweep_staging()

    assert (old.path.exists(), new.path.exists()) == (False, True)


def test_a_host_that_sees_another_store_is_told_where_the_right_one_is(store, tmp_path):
    store.put(b"first")
    elsewhere = store.run(blobs.find(tmp_path))

    with pytest.raises(BlobStoreError, match=f"first seen at .*{store.blob_dir}"):
        elsewhere.check_writable()


def test_blobs_take_the_mode_of_the_store_whatever_the_umask(store):
    store.blob_dir.mkdir()
    store.blob_dir.chmod(0o1770)
    umask = os.umask(0o077)
    try:
        store.put(b"shared")
    finally:
        os.umask(umask)

    (blob,) = store.blob_dir.glob("*/??/*")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (blob, blob.parent)] == [0o440, 0o770]


@pytest.mark.parametrize("digest", ["", "abc", "A" * 64, "a" * 64 + "\n", "../" * 21 + "a"])
def test_a_file_with_a_malformed_digest_is_refused(store, digest):
    file = File(id="", path="data.csv", size_bytes=1, sha256=digest)

    for use in (
        lambda: store.client.submit("pass", files={"a": file}),
        lambda: store.client.submit("pass", cases=[{"stdin": file}]),
        lambda: store.client.upload(file),
    ):
        with pytest.raises(InvalidJob, match=r"sha256 of the file 'data\.csv'"):
            use()
