import re
import uuid

import httpx
import pytest
from flower.urls import handlers

from sandpool import Client, Limits
from sandpool_worker.celery.dashboard_rows import to_job_event
from tests.support.fleet import Fleet
from tests.support.waiting import eventually, until_output

REDIS_PASSWORD = uuid.uuid4().hex
PASSWORD = "a:b,c"
PRIVATE = "private-words"
TABLE = {"draw": 1, "start": 0, "length": 50, "order[0][column]": 0, "columns[0][data]": "received"}


@pytest.fixture(scope="module")
def watched(base_images, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("watched"), "--requirepass", REDIS_PASSWORD)
    fleet.url = fleet.redis.url.replace("//", f"//:{REDIS_PASSWORD}@")
    fleet.client = Client(fleet.url, blob_url=fleet.blob_dir, namespace=fleet.namespace)
    yield fleet
    fleet.close()


@pytest.fixture(scope="module")
def flower(watched, start, broken_runtime):
    """Started among settings that were meant for somebody else's Flower."""
    (watched.folder / "flowerconfig.py").write_text("raise SystemExit('It was read.')")
    env = watched.env(
        redis_url=watched.url, flower_password=PASSWORD, runtimes=broken_runtime, warm=0
    )
    foreign = {"CELERY_BROKER_URL": "memory://", "FLOWER_URL_PREFIX": "theirs"}
    server = start("flower", "--port", 0, env=env | foreign, folder=watched.folder)
    worker = start("worker", "--build", env=env).until("is ready")
    url = re.search(r"http://127.0.0.1:\d+", server.until("Flower is at").out)[0]
    login = "sandpool", PASSWORD
    with httpx.Client(base_url=url, auth=login, trust_env=False, timeout=60) as browser:
        yield browser
    assert (server.signal().wait(), server.err, PASSWORD in server.out) == (0, "", False)
    assert (worker.signal().wait(), "Traceback" in worker.err) == (0, False)


def row_of(flower, job_id, state):
    def find():
        rows = flower.post("/tasks/datatable", data=TABLE).json()["data"]
        return [row for row in rows if (row["uuid"], row["state"]) == (job_id, state)]

    (row,) = eventually(find)
    return row


@pytest.mark.parametrize("login", [None, ("sandpool", "wrong"), ("sandpool", "é")])
def test_only_the_health_check_is_open(flower, login):
    for path in ("/", "/tasks", "/api/tasks", "/metrics", "/broker"):
        assert flower.get(path, auth=login).status_code == 401
    assert flower.get("/healthcheck", auth=login).status_code == 200


def test_a_row_has_the_jobs_id_owner_runtime_status_and_time(flower, watched):
    result = watched.client.scoped("ann").run("true", runtime="bash")

    row = row_of(flower, result.job_id, "SUCCESS")

    assert (row["args"], row["name"], row["result"]) == ("ann", "bash", "ok")
    assert row["runtime"] > 0
    labels = re.findall(r'data-column="\w+">(\w+)', flower.get("/tasks").text)
    assert labels == ["Job", "Owner", "Runtime", "Status", "Task", "Started", "Took", "Worker"]


def test_one_owners_crashed_and_timed_out_jobs_can_be_found_and_are_not_green(flower, watched):
    acme, limits = watched.client.scoped("acme"), Limits(timeout_s=0.2)
    others = [acme.run("pass"), watched.client.scoped("acme-2").run("exit(3)")]
    wanted = [acme.run("exit(3)"), acme.run("while True: pass", limits=limits)]
    for result in others + wanted:
        row_of(flower, result.job_id, "SUCCESS" if result.ok else "FAILURE")

    search = {"search[value]": "kwargs:owner=acme state:FAILURE"}
    rows = flower.post("/tasks/datatable", data=TABLE | search).json()["data"]

    assert {row["uuid"]: row["result"] for row in rows} == {
        wanted[0].job_id: "error",
        wanted[1].job_id: "timeout",
    }
    assert "text-bg-success" not in flower.get(f"/task/{wanted[0].job_id}").text


def test_a_failed_job_shows_as_a_failure(flower, watched):
    result = watched.client.run("", runtime="broken")

    row = row_of(flower, result.job_id, "FAILURE")

    assert (row["name"], row["result"], row["exception"]) == ("broken", "failed", result.message)


def test_no_page_shows_a_jobs_content_or_the_redis_password(flower, watched):
    code = f"print('{PRIVATE}'); exit('{PRIVATE}')"
    job_id = watched.client.run(code, stdin=PRIVATE, metadata={"a": PRIVATE}).job_id
    worker = row_of(flower, job_id, "FAILURE")["worker"]
    eventually(lambda: "queue:1:normal:python" in flower.get("/broker").text)

    for path in (
        *("/", "/workers?json=1", f"/worker/{worker}", "/broker", f"/task/{job_id}", "/metrics"),
        *("/api/workers?refresh=1", "/api/tasks", f"/api/task/info/{job_id}", "/api/queues/length"),
    ):
        page = flower.get(path, follow_redirects=True)
        assert page.status_code == 200, path
        assert not re.search(f"{PRIVATE}|{REDIS_PASSWORD}", page.text), path


def test_nothing_can_be_changed(flower, watched):
    handle = watched.client.submit("print('started'); import time; time.sleep(25)")
    until_output(handle, "started")
    row = row_of(flower, handle.id, "STARTED")
    patterns = [each[0] for each in handlers if isinstance(each, tuple) and "/api/" in each[0]]

    for pattern in patterns:
        path = re.sub(r"\(.*\)", row["worker"] if "worker" in pattern else handle.id, pattern)
        assert flower.post(path, data={"terminate": "true"}).status_code == 403, path

    assert {"/api/task/revoke/(.+)", "/api/worker/shutdown/(.+)"} < set(patterns)
    assert "task-terminate" not in flower.get(f"/task/{handle.id}").text
    assert (row["result"], handle.status()) == ("running", "running")
    handle.cancel()
    assert row_of(flower, handle.id, "REVOKED")["result"] == "cancelled"


def test_a_message_that_came_to_nothing_is_not_a_success():
    skipped = {"type": "task-succeeded", "uuid": "job.2", "result": "'skipped'"}

    assert to_job_event(skipped, {"status": "running", "runtime": "c"}) is None
    assert to_job_event(skipped, {"status": "queued", "runtime": "c"})["type"] == "task-retried"


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ("c ok", "task-succeeded"),
        ("c error", "task-failed"),
        ("c skipped", None),
        ("skipped", None),
    ],
)
def test_a_job_that_was_deleted_as_it_ended_is_green_only_if_it_was_ok(result, shown):
    event = to_job_event({"type": "task-succeeded", "uuid": "job.1", "result": repr(result)}, {})

    assert (event and event["type"]) == shown
