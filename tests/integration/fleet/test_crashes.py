import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandpool import QueueFull
from sandpool.store.leases import LEASE_S
from tests.support.programs import await_attempt, hold, release, submit_held
from tests.support.waiting import eventually, until_output


def test_the_jobs_of_a_killed_and_a_frozen_worker_run_elsewhere_with_one_result_each(fleet):
    killed, frozen = (fleet.start_worker(slots=1, wait=False) for _ in range(2))
    handles = [hold(fleet.client), hold(fleet.client)]
    names = {worker.await_ready().name for worker in (killed, frozen)}
    assert {handle.info().worker for handle in handles} == names

    killed.kill()
    frozen.signal(signal.SIGSTOP)
    heir = fleet.start_worker(slots=2, warm=0)
    for handle in handles:
        await_attempt(handle, 2)
    eventually(lambda: not any(fleet.containers(worker=name) for name in names), 60)
    release(fleet)
    results = [handle.result(60) for handle in handles]

    for handle, result in zip(handles, results, strict=True):
        assert (result.stdout, result.attempts) == ("held\nreleased\n", 2)
        assert handle.info().worker == heir.name
        story = [event for event in handle.events(0) if event.type != "output"]
        assert [event.type for event in story] == [*["queued", "started"] * 2, "finished"]
        assert "stopped answering" in story[2].message

    heir.stop()
    frozen.signal(signal.SIGCONT)
    assert fleet.client.run("print('awake')", timeout=60).stdout == "awake\n"
    assert [handle.result() for handle in handles] == results


def test_a_redis_outage_longer_than_a_lease_reruns_nothing_and_ends_no_wait(fleet):
    fleet.start_worker(slots=2)
    ends_meanwhile = hold(fleet.client)
    goes_on = fleet.client.submit(
        "import time; print('on'); time.sleep(99)", limits={"timeout_s": 99}
    )
    until_output(goes_on, "on")
    queued = [fleet.client.submit(f"print({number})") for number in range(3)]

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ends_meanwhile.result, 120)
        following = pool.submit(list, queued[0].events(120))
        fleet.redis.kill()
        release(fleet)
        time.sleep(LEASE_S + 0.5)  # The outage itself.
        fleet.redis.start()
        results = [waiting.result(), following.result()[-1].result]

    results += [handle.result(60) for handle in queued[1:]]
    assert [result.stdout for result in results] == ["held\nreleased\n", "0\n", "1\n", "2\n"]
    assert goes_on.cancel()
    assert {result.attempts for result in (*results, goes_on.result(60))} == {1}


def test_a_lost_message_is_sent_again(fleet):
    handle = fleet.client.submit("print('found')")
    assert fleet.redis.client.delete(f"{fleet.namespace}:queue:1:normal:python")

    worker = fleet.start_worker(warm=0)

    result = handle.result(60)
    assert (result.stdout, result.attempts) == ("found\n", 1)
    assert f"job {handle.id}: Its message was lost" in worker.log


DIES_MID_SUBMIT = """
import itertools, os, sys
from sandpool import Client
from sandpool.store.connection import Connection

perform = Connection._perform
for last_step in itertools.count():
    if not os.fork():
        steps = itertools.count()
        def perform_or_die(self, step):
            outcome = perform(self, step)
            if next(steps) == last_step:
                os.kill(os.getpid(), 9)
            return outcome
        Connection._perform = perform_or_die
        stdin = str(last_step).ljust(100_000)
        Client().submit("print(len(input()))", stdin=stdin, idempotency_key=str(last_step))
        os._exit(0)
    if os.wait()[1] == 0:
        break
print(last_step)
"""


def test_a_producer_that_is_killed_at_any_step_leaves_a_whole_job_or_none(fleet):
    fleet.start_worker(wait=False, warm=0)
    command = [sys.executable, "-c", DIES_MID_SUBMIT]
    deaths = int(subprocess.check_output(command, env=fleet.env(), timeout=90))
    assert deaths >= 5
    assert 2 <= len(fleet.client.jobs()) < deaths

    for step in range(deaths + 1):
        stdin = str(step).ljust(100_000)
        fleet.client.submit("print(len(input()))", stdin=stdin, idempotency_key=str(step))

    printed = [fleet.client.job(job.id).result(90).stdout for job in fleet.client.jobs()]
    assert printed == ["100000\n"] * (deaths + 1)


def test_workers_start_reconnect_and_finish_accepted_jobs_while_redis_is_full(fleet):
    code = "open('out', 'w').write('file'); print('done')"
    first = submit_held(fleet.client)
    accepted = [fleet.client.submit(code) for _ in range(2)]
    fleet.redis.client.config_set("maxmemory", 1)
    with pytest.raises(QueueFull, match="out of memory") as refusal:
        fleet.client.submit(code)
    assert refusal.value.retry_after_s > 0

    worker = fleet.start_worker(slots=1, warm=0)
    eventually(lambda: first.status() == "running", 60)
    fleet.redis.client.script_flush()  # With the next lines, all that a restart does to a worker.
    for kind in ("normal", "pubsub"):
        fleet.redis.client.client_kill_filter(_type=kind)
    eventually(lambda: release(fleet) or first.status() == "ok", 60)

    assert first.result().stdout == "held\nreleased\n"
    assert [handle.result(60).files["out"].read() for handle in accepted] == [b"file"] * 2
    assert len(fleet.client.jobs()) == 3
    assert "Traceback" not in worker.log
    fleet.redis.client.config_set("maxmemory", 0)
    assert fleet.client.run(code, timeout=60).ok
