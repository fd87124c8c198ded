"""Large output is sent whole, from little more memory than its own size."""

import base64
import re
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from sandpool.formatting import MIB
from tests.support.fleet import Fleet
from tests.support.results import finish_with
from tests.support.server import Server, events_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")

SIZE = 4 * MIB
BAD = b"\xff" * SIZE
SHOWN = "\ufffd" * SIZE
FLOOD = f"import os\nfor fd in 1, 2: os.fdopen(os.dup(fd), 'wb').write(b'\\xff' * {SIZE})"
SLACK_BYTES = 12 * MIB
"""For buffers. Encoding both streams at once takes about 200 MiB, and as strings they take 16."""


@pytest.fixture(scope="module")
def idle_server(tmp_path_factory):
    """It has no worker. The tests give its jobs their results."""
    fleet = Fleet(tmp_path_factory.mktemp("large"))
    try:
        with Server(fleet, openai_runtime="python") as server:
            yield server
    finally:
        fleet.close()


@contextmanager
def memory_within(server, most_bytes):
    process = Path(f"/proc/{server.process.pid}")

    def peak_bytes():
        return int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1]) * 1024

    (process / "clear_refs").write_text("5")  # The peak starts again from the present size.
    before = peak_bytes()
    yield
    assert peak_bytes() - before < most_bytes + SLACK_BYTES


def finished_job(server, stdout=BAD, stderr=BAD):
    job_id = server.http().post("/v1/jobs", json={"code": ""}).json()["id"]
    finish_with(server.fleet, job_id, stdout, stderr)
    return job_id


def is_whole(result):
    return all(
        result[name] == SHOWN and base64.b64decode(result[f"{name}_base64"]) == BAD
        for name in ("stdout", "stderr")
    )


def joined(events, stream):
    return "".join(each.data["text"] for each in events if each.data.get("stream") == stream)


def test_a_small_reply_has_a_length_and_a_large_one_is_streamed(idle_server):
    small_id, large_id = finished_job(idle_server, b"42\n", b""), finished_job(idle_server)

    small = idle_server.http().get(f"/v1/jobs/{small_id}")
    with memory_within(idle_server, 2 * SIZE):
        large = idle_server.http().get(f"/v1/jobs/{large_id}")

    assert int(small.headers["content-length"]) == len(small.content)
    assert large.headers["transfer-encoding"] == "chunked"
    assert large.headers["content-type"] == small.headers["content-type"] == "application/json"
    assert list(large.json()["result"]) == list(small.json()["result"])
    assert is_whole(large.json()["result"])


def test_a_jobs_events_add_up_to_its_output_and_resume_within_it(idle_server):
    path = f"/v1/jobs/{finished_job(idle_server)}/events"

    with memory_within(idle_server, 2 * SIZE):
        events = list(events_of(idle_server.http().get(path)))
    later = idle_server.http().get(path, headers={"last-event-id": events[-4].id})

    assert joined(events, "stdout") == joined(events, "stderr") == SHOWN
    assert is_whole(events[-1].data["result"])
    assert list(events_of(later)) == events[-3:]


def test_a_batchs_results_are_held_one_at_a_time(idle_server):
    http = idle_server.http()
    batch = http.post("/v1/batches", json={"jobs": [{"code": ""}] * 5}).json()
    for job_id in batch["job_ids"]:
        finish_with(idle_server.fleet, job_id, b"a" * SIZE, b"b" * SIZE)

    with memory_within(idle_server, 2 * SIZE):
        events = list(events_of(http.get(f"/v1/batches/{batch['id']}/results")))

    assert [each.data["job_id"] for each in events] == batch["job_ids"]
    assert all(each.data["stderr"] == "b" * SIZE for each in events)


def test_an_openai_message_is_streamed(idle_server):
    http, thread = idle_server.http(), {"messages": [{"role": "user", "content": "1"}]}
    run = http.post("/openai/v1/threads/runs", json={"assistant_id": "a", "thread": thread}).json()
    finish_with(idle_server.fleet, str(uuid.UUID(run["id"].removeprefix("run_"))), BAD, BAD)

    with memory_within(idle_server, 2 * SIZE):
        (message,) = http.get(f"/openai/v1/threads/{run['thread_id']}/messages").json()["data"]

    assert message["content"][0]["text"]["value"] == f"{SHOWN}\n{SHOWN}"


@pytest.mark.parametrize("encoded", ["true", "false"])
def test_judge0s_submissions_are_streamed(idle_server, encoded):
    http, written = idle_server.http(), b"\0" * SIZE
    submission = {"language_id": 71, "source_code": "1"}
    token = http.post("/judge0/submissions", json=submission).json()["token"]
    finish_with(idle_server.fleet, token, written)
    query = {"tokens": f"{token},{token}", "base64_encoded": encoded}

    with memory_within(idle_server, 2 * SIZE):
        shown = http.get("/judge0/submissions/batch", params=query).json()["submissions"]

    expected = (base64.b64encode(written) if encoded == "true" else written).decode()
    assert [each["stdout"] == expected for each in shown] == [True, True]


def test_onyxs_runs_and_a_sessions_calls_are_streamed(shared_fleet):
    env = {"MAX_OUTPUT_BYTES": str(SIZE)}
    with Server(shared_fleet, env=env, onyx_runtime="python") as server:
        http, call = server.http(), {"code": FLOOD, "limits": {"output_bytes": SIZE}}
        opened = http.post("/v1/sessions", json={"runtime": "python"}).headers["location"]
        try:
            # Up to 4 MiB also come live, as events that are held until they are sent.
            with memory_within(server, 2 * SIZE + 32 * MIB):
                run = {"code": FLOOD, "timeout_ms": 60_000, "last_line_interactive": False}
                onyx = http.post("/v1/execute", json=run).json()
                result = http.post(f"{opened}/run", json=call).json()
                events = list(events_of(http.post(f"{opened}/run?stream=true", json=call)))
        finally:
            http.delete(opened)

    assert onyx["stdout"] == onyx["stderr"] == SHOWN
    assert is_whole(result)
    assert joined(events, "stdout") == joined(events, "stderr") == SHOWN
    assert is_whole(events[-1].data["result"])
