import os
import subprocess

import pytest

from sandpool import Client
from sandpool.errors import BlobStoreError
from tests.support.programs import await_attempt, hold, release
from tests.support.waiting import eventually

LARGE = "x" * 100_000
WRITES_A_FILE = "open('out', 'w').write('file')"


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]).returncode:
        pytest.skip("Mounting a small file system needs root.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def the_worker(client):
    return eventually(lambda: client.status().workers)[0]


def test_a_worker_that_loses_docker_pauses_says_why_and_returns_by_itself(proxy, fleet):
    worker = fleet.start_worker(env={"DOCKER_HOST": proxy.url})
    interrupted = hold(fleet.client)

    proxy.stop()
    eventually(lambda: the_worker(fleet.client).state == "paused")
    waiting = fleet.client.submit("print('waited')")
    eventually(lambda: any(queue.priority == "retry" for queue in fleet.client.status().queues))
    assert "Docker does not answer" in waiting.info().message
    assert "Taking no jobs until Docker is back" in worker.log

    proxy.start()
    result = waiting.result(60)
    assert (result.stdout, result.attempts) == ("waited\n", 1)
    await_attempt(interrupted, 2)
    release(fleet)
    assert interrupted.result(60).stdout == "held\nreleased\n"


def test_only_jobs_that_need_a_missing_or_different_blob_store_wait_for_it(fleet):
    client = fleet.client
    reads = client.submit("print(len(input()))", stdin=LARGE)
    elsewhere = fleet.folder / "not-mounted"
    fleet.start_worker(blob_url=elsewhere)
    writes = client.submit(WRITES_A_FILE)

    with Client(fleet.redis.url, blob_url=elsewhere, namespace=fleet.namespace) as remote:
        assert remote.run("print(input())", stdin="small", timeout=60).stdout == "small\n"
        with pytest.raises(BlobStoreError, match="is missing, or is not the one"):
            remote.submit("pass", stdin=LARGE)
        assert not elsewhere.exists()
        elsewhere.mkdir()
        with pytest.raises(BlobStoreError, match=f"first seen at .*{fleet.blob_dir}"):
            remote.submit("pass", stdin=LARGE)
    for handle in (reads, writes):
        eventually(lambda handle=handle: "needs the blob store" in handle.info().message)

    elsewhere.rmdir()
    elsewhere.symlink_to(fleet.blob_dir)

    assert (reads.result(60).stdout, reads.result().attempts) == ("100000\n", 1)
    assert (writes.result(60).files["out"].read(), writes.result().attempts) == (b"file", 2)


def test_a_full_blob_store_refuses_large_jobs_and_delays_those_that_write(small_disk, fleet):
    fleet.blob_dir.symlink_to(small_disk)
    fleet.start_worker()
    ballast = small_disk / "ballast"
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(2**21))

    with pytest.raises(BlobStoreError, match="is full"):
        fleet.client.submit("pass", stdin=LARGE)
    writes = fleet.client.submit(WRITES_A_FILE)
    assert fleet.client.run("print('small')", timeout=60).ok
    eventually(lambda: writes.info().attempts and "is full" in writes.info().message)

    ballast.unlink()

    assert writes.result(60).files["out"].read() == b"file"


def test_our_fault_fails_a_job_after_four_attempts_and_a_programs_is_never_retried(fleet):
    handle = fleet.client.submit("print(len(input()))", stdin=LARGE)
    (blob,) = fleet.blob_dir.glob("*/??/*")
    os.rename(blob, fleet.folder / "mislaid")
    fleet.start_worker()
    crash = fleet.client.run("import os; os.abort()", timeout=60)
    assert (crash.status, crash.attempts) == ("error", 1)

    delayed = f"{fleet.namespace}:delayed"

    def failed_without_waiting_out_the_back_off():
        fleet.redis.client.zadd(delayed, {handle.id: 0}, xx=True)
        return handle.status() == "failed"

    eventually(failed_without_waiting_out_the_back_off, 90)
    assert handle.result().attempts == 4
    assert "no longer has" in handle.result().message
    assert [job.id for job in fleet.client.jobs("failed")] == [handle.id]

    os.rename(fleet.folder / "mislaid", blob)
    again = handle.retry()
    assert again.id != handle.id
    assert again.result(60).stdout == "100000\n"
    assert handle.status() == "failed"
