"""The server as an operator meets it: probes, load, outages and signals."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from tests.support.fleet import SANDPOOL
from tests.support.server import Server, events_of
from tests.support.waiting import eventually


def metric(http, name):
    return float(re.search(rf"^{re.escape(name)} (\S+)", http.get("/metrics").text, re.M)[1])


def begin_waiting(http, code=""):
    connection = HTTPConnection("127.0.0.1", http.base_url.port, timeout=120)
    headers = {**http.headers, "content-type": "application/json"}
    connection.request("POST", "/v1/jobs?wait=true", json.dumps({"code": code}), headers)
    return connection


def queued(http):
    return [job["id"] for job in http.get("/v1/jobs?status=queued&limit=1000").json()["jobs"]]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_500_waiting_requests_hold_no_thread_and_leave_health_responsive(stalled, stalled_server):
    def threads():
        return len(list(Path(f"/proc/{stalled_server.process.pid}/task").iterdir()))

    before = threads()
    with ExitStack() as stack:
        waiting = [stack.enter_context(closing(begin_waiting(stalled))) for _ in range(500)]
        ids = eventually(lambda: len(found := queued(stalled)) == 500 and found, 90)

        assert [stalled.get("/health").status_code for _ in range(10)] == [200] * 10
        assert metric(stalled, "sandpool_http_requests_open") > 500
        assert threads() < before + 10

        stalled_server.fleet.client.cancel(ids)
        results = [json.load(each.getresponse()) for each in waiting]

    assert {(each["job_id"], each["status"]) for each in results} == {
        (id, "cancelled") for id in ids
    }


def test_a_caller_that_leaves_ends_its_wait_but_not_its_job(stalled):
    with closing(begin_waiting(stalled)):
        ids = eventually(lambda: queued(stalled))

    eventually(lambda: metric(stalled, "sandpool_http_requests_open") == 1)
    assert queued(stalled) == ids


def test_metrics_count_requests_by_route_and_show_the_queue(stalled):
    counter = 'sandpool_http_requests_total{method="GET",route="/v1/jobs/{job_id}",status="200"}'
    stalled.get(stalled.post("/v1/jobs", json={"code": ""}).headers["location"])

    assert metric(stalled, counter) >= 1
    assert eventually(lambda: metric(stalled, "sandpool_jobs_queued") >= 1)


def test_the_docs_load_nothing_from_elsewhere(stalled_server):
    http = stalled_server.http()

    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", http.get("/docs").text)

    assert len(links) >= 3
    assert [link for link in links if not link.startswith("/")] == []
    assert {http.get(link).status_code for link in links} == {200}


def test_an_outage_of_redis_is_503_and_sigterm_lets_open_requests_end(bare_fleet):
    with Server(bare_fleet) as server:
        http = server.http()
        eventually(lambda: http.get("/ready").status_code == 200)

        bare_fleet.redis.kill()

        refused = http.post("/v1/jobs", json={"code": ""})
        assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
        assert str(bare_fleet.redis.port) not in refused.text
        assert (http.get("/ready").status_code, http.get("/health").status_code) == (503, 200)
        bare_fleet.redis.start()
        eventually(lambda: http.get("/ready").status_code == 200)

        with closing(begin_waiting(http)) as waiting:
            ids = eventually(lambda: queued(http))
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: not is_listening(server.port))
            bare_fleet.client.cancel(ids)

            assert json.load(waiting.getresponse())["status"] == "cancelled"
        assert server.process.wait(60) == 0


def test_up_serves_the_api_and_a_wait_that_outlasts_it_learns_the_id(fleet):
    argv = [*SANDPOOL, "up", "--port", "0", "--no-flower", "--slots", "1"]
    with Server(fleet, argv=argv, home=fleet.folder / "home", warm=0) as server:
        http = server.http()
        assert http.post("/v1/jobs?wait=true", json={"code": "print(1)"}).json()["stdout"] == "1\n"
        sleeper = http.post("/v1/jobs", json={"code": "import time; print(1); time.sleep(99)"})
        with http.stream("GET", f"{sleeper.headers['location']}/events") as response:
            events = events_of(response)
            next(event for event in events if event.name == "output")
            with closing(begin_waiting(http)) as waiting:
                (id,) = eventually(lambda: queued(http))
                server.process.send_signal(signal.SIGTERM)
                eventually(lambda: "Draining" in server.log)
                server.process.send_signal(signal.SIGTERM)

                answer = waiting.getresponse()
                assert (answer.status, json.load(answer)["id"]) == (202, id)
            assert list(events)[-1].data["code"] == "unavailable"
        assert server.process.wait(60) == 0
    assert not is_listening(server.port)


def test_neither_the_library_nor_the_command_line_loads_fastapi():
    code = (
        "import sys, sandpool.cli; sandpool.cli.make_app(); "
        "print({'fastapi', 'starlette', 'uvicorn'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
