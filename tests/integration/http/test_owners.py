"""An owner's quotas in every dialect, and its routes for usage, finding and deleting."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.server import upload
from tests.support.waiting import eventually

JUDGE0 = {"source_code": "1", "language_id": 71}
SUBMITS = {
    "/v1/jobs": {"code": ""},
    "/v1/batches": {"jobs": [{"code": ""}]},
    "/v1/execute": {"code": "", "timeout_ms": 1000},
    "/judge0/submissions": JUDGE0,
}


@pytest.fixture
def enrol(stalled_server):
    """Makes an owner with these quotas, and returns an HTTP client with its key."""

    def enrolled(**quotas):
        operator, name = stalled_server.fleet.client, uuid.uuid4().hex
        operator.set_owner(name, **quotas)
        return stalled_server.http(operator.create_key(name).key)

    return enrolled


def submit(http, **fields):
    return http.post("/v1/jobs", json={"code": "", **fields}).json()["id"]


@pytest.mark.parametrize(("path", "body"), SUBMITS.items(), ids=SUBMITS)
def test_max_queued_is_one_count_for_all_dialects(enrol, path, body):
    http = enrol(max_queued=2)
    submit(http), http.post("/judge0/submissions", json=JUDGE0)

    refused = http.post(path, json=body)

    assert refused.status_code == 429
    assert int(refused.headers["retry-after"]) > 0
    assert "max_queued" in refused.text


@pytest.mark.parametrize(
    ("path", "body", "quota"),
    [
        ("/v1/jobs", {"code": "", "limits": {"memory_mb": 65}}, "max_memory_mb"),
        ("/v1/jobs", {"code": "", "priority": "high"}, "max_priority"),
        ("/v1/jobs", {"code": "", "runtime": "bash"}, "runtimes"),
        ("/v1/sessions", {"lifetime_s": 61}, "max_session_s"),
        ("/v1/execute", {"code": "", "timeout_ms": 3000}, "max_timeout_s"),
        ("/judge0/submissions", {**JUDGE0, "wall_time_limit": 3}, "max_timeout_s"),
    ],
)
def test_a_request_over_a_ceiling_is_422_and_names_it(enrol, path, body, quota):
    ceilings = {"max_memory_mb": 64, "max_timeout_s": 2, "max_session_s": 60}
    http = enrol(**ceilings, max_priority="normal", runtimes=["python", "python-data"])

    refused = http.post(path, json=body)

    assert (refused.status_code, "retry-after" in refused.headers) == (422, False)
    assert quota in refused.text


def test_a_ceiling_lowers_a_dialects_own_defaults(enrol):
    http = enrol(max_memory_mb=64, max_timeout_s=2)

    assert http.post("/judge0/submissions", json=JUDGE0).status_code == 201


def test_an_upload_over_max_stored_mb_is_429(enrol):
    http = enrol(max_stored_mb=1)
    upload(http, bytes(900_000))

    refused = http.post("/v1/files", files={"file": ("more", b"x" * 200_000)})

    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
    assert "max_stored_mb" in refused.text


def test_a_request_rate_holds_only_its_owner(enrol):
    limited, other = enrol(max_requests_per_s=0.01), enrol()
    assert limited.get("/v1/jobs").status_code == 200

    refused = limited.get("/judge0/languages")

    assert (refused.status_code, int(refused.headers["retry-after"]) > 1) == (429, True)
    assert "max_requests_per_s" in refused.text
    assert {other.get("/v1/jobs").status_code for _ in range(3)} == {200}


def test_jobs_are_filtered_and_paged(enrol):
    http = enrol()
    ids = [submit(http, runtime=runtime) for runtime in ("python", "bash", "python", "python")]
    http.post(f"/v1/jobs/{ids[0]}/cancel")

    def page(**query):
        reply = http.get("/v1/jobs", params=query).json()
        return {job["id"] for job in reply["jobs"]}, reply["next_cursor"]

    first, cursor = page(runtime="python", limit=2)
    second, end = page(runtime="python", limit=2, cursor=cursor)
    assert (first | second, len(first), end) == ({ids[0], *ids[2:]}, 2, None)
    assert page(status="cancelled") == ({ids[0]}, None)
    assert page(until="2020-01-01") == page(owner="another") == (set(), None)
    assert http.get("/v1/jobs?cursor=next").status_code == 422


def test_a_deleted_job_is_gone_and_stays_in_its_owners_usage(enrol):
    http, other, began = enrol(), enrol(), datetime.now(UTC).date().isoformat()
    path = f"/v1/jobs/{submit(http)}"

    statuses = [each.delete(path).status_code for each in (other, http, http)]

    assert statuses == [404, 204, 404]
    last = http.get(f"/v1/usage?since={began}").json()["usage"][-1]
    assert (last["jobs"], last["stored_bytes"]) == ({"cancelled": 1}, 0)
    assert other.get("/v1/usage").json() == {"usage": []}


def test_deleting_an_owner_leaves_nothing_that_its_key_sent_meanwhile(stalled_server):
    operator, name = stalled_server.fleet.client, uuid.uuid4().hex
    http = stalled_server.http(operator.create_key(name).key)
    assert http.post("/v1/jobs", json={"code": ""}).status_code == 202

    with ThreadPoolExecutor() as threads:
        deleting = threads.submit(operator.delete_owner, name)
        eventually(lambda: http.post("/v1/jobs", json={"code": ""}).status_code == 401)
        deleting.result()

    assert operator.jobs(owner=name) == []
