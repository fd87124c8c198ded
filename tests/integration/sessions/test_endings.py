"""How sessions are admitted, and each way in which one ends. None leaves a container."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandpool import Limits, NotFound, SessionLost, SessionRefused
from tests.support.programs import HELD, release
from tests.support.waiting import eventually, until_output

SMALL = Limits(memory_mb=64, disk_mb=10)


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


def begin(threads, session, code, before=""):
    """Start a call, and return its future once it is running."""
    running = threading.Event()
    code = f"{before}\nprint(1)\n{code}"
    future = threads.submit(session.run, code, on_output=lambda _: running.set())
    assert running.wait(60)
    return future


def test_closing_idling_and_a_lifetime_each_end_a_session_and_its_container(fleet, threads):
    fleet.start_worker(warm=0)
    closed = fleet.client.session()
    endless = begin(threads, closed, "while True: pass")
    idle = fleet.client.session(idle_timeout_s=4)
    assert idle.run("import time; time.sleep(4.5)").ok  # A running call is not idleness.
    assert idle.run("pass").ok
    mortal = fleet.client.session(lifetime_s=1)

    closed.close()

    with pytest.raises(SessionLost, match="it was closed"):
        endless.result()
    with pytest.raises(SessionLost, match="its lifetime of 1 s is over"):
        mortal.shell("sleep 25")
    eventually(lambda: not fleet.containers())
    with pytest.raises(SessionLost, match="it was idle for 4 s"):
        fleet.client.session(id=idle.id)
    with pytest.raises(NotFound):
        fleet.client.session(id="never-was")
    assert fleet.client.status().sessions == []


def test_sessions_are_bounded_and_hold_no_job_slot(fleet):
    with pytest.raises(SessionRefused, match="No worker is running"):
        fleet.client.session()
    fleet.start_worker(slots=1, max_sessions=2, worker_memory_mb=1100)
    with pytest.raises(SessionRefused, match="cannot spare"):
        fleet.client.session(limits=Limits(memory_mb=600))
    first, second = fleet.client.session(limits=SMALL), fleet.client.session(limits=SMALL)
    with pytest.raises(SessionRefused, match=r"maximum of 2 sessions.*SANDPOOL_MAX_SESSIONS"):
        fleet.client.session(limits=SMALL)

    job = fleet.client.submit("import time; print('on'); time.sleep(120)")
    until_output(job, "on")

    assert first.run("'not behind the job'").ok
    listed = json.loads(fleet.command("status", "--json").stdout)["sessions"]
    assert [(each["id"], each["calls"]) for each in listed] == [(first.id, 1), (second.id, 0)]
    assert second.id in fleet.command("status").stdout
    second.close()
    assert fleet.client.session(limits=SMALL).run("pass").ok


@pytest.mark.parametrize("bound", [{"max_sessions": 1}, {"worker_memory_mb": 250}], ids=str)
def test_the_room_of_a_closed_session_goes_to_the_next_at_once(fleet, threads, bound):
    fleet.start_worker(warm=0, **bound)
    first = fleet.client.session(limits=SMALL)
    with pytest.raises(SessionRefused):
        fleet.client.session(limits=SMALL)
    begin(
        threads, first, "time.sleep(120)", "import signal, time; signal.signal(2, signal.SIG_IGN)"
    )

    first.close()  # Its container takes two seconds to go.
    openings = [threads.submit(fleet.client.session, limits=SMALL) for _ in range(2)]

    [refused] = [each.exception() for each in openings if each.exception()]
    [opened] = [each.result() for each in openings if not each.exception()]
    assert isinstance(refused, SessionRefused)
    assert opened.run("pass").ok


def test_a_killed_worker_loses_its_sessions_and_says_so(fleet, threads):
    worker = fleet.start_worker(warm=0)
    busy, idle = fleet.client.session(), fleet.client.session()
    endless = begin(threads, busy, "import time; time.sleep(120)")

    worker.kill()

    with pytest.raises(SessionLost, match=f"its worker, {worker.name}, stopped answering"):
        idle.run("pass")
    with pytest.raises(SessionLost, match="stopped answering"):
        endless.result()
    eventually(lambda: not fleet.containers())


def test_a_drain_lets_the_running_call_finish_and_then_ends_the_session(fleet, threads):
    worker = fleet.start_worker(warm=0)
    session = fleet.client.session()
    running = begin(threads, session, HELD)

    worker.signal(signal.SIGTERM)
    eventually(lambda: fleet.client.status().workers[0].state == "draining")
    release(fleet)

    assert running.result().stdout == "1\nheld\nreleased\n"
    with pytest.raises(SessionLost, match="was shut down") as lost:
        session.run("pass")
    assert worker.name in lost.value.reason
    assert worker.process.wait(60) == 0
    assert fleet.containers() == []


def test_a_call_is_neither_lost_nor_repeated_by_a_redis_restart(fleet, threads):
    fleet.start_worker(warm=0)
    session = fleet.client.session()
    session.run("import time; count = 0")
    running = begin(threads, session, "count += 1; time.sleep(1)")

    fleet.redis.kill()
    meanwhile = threads.submit(session.run, "count += 10")
    fleet.redis.start()

    assert running.result().ok
    assert meanwhile.result().ok
    assert session.run("count").stdout == "11\n"


def test_a_missing_blob_store_costs_a_call_its_files_and_not_the_session(fleet):
    fleet.start_worker(warm=0)
    session = fleet.client.session()
    fleet.blob_dir.rename(fleet.folder / "away")

    result = session.run("kept = 1; open('made', 'w').write('x')")

    assert (result.status, result.files) == ("ok", {})
    assert "stay in the workspace" in result.message
    (fleet.folder / "away").rename(fleet.blob_dir)
    assert (session.read("made"), session.run("kept").stdout) == (b"x", "1\n")


def test_code_that_breaks_the_sandbox_ends_the_session(session):
    result = session.run("import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))")

    assert result.status != "failed"
    with pytest.raises(SessionLost, match=r"broke its sandbox|container stopped"):
        eventually(lambda: not session.run("pass"))
