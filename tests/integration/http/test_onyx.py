"""Onyx's contract, and none of the defects of its own server."""

import asyncio
import re
import time
import uuid

import pytest

from sandpool import AsyncClient, File
from sandpool.http.uploads import disk_limit_for
from tests.support.server import Server, events_of, upload
from tests.support.waiting import eventually

RESULT_KEYS = {"stdout", "stderr", "exit_code", "timed_out", "duration_ms"}


def execute(api, code, **fields):
    response = api.post("/v1/execute", json={"code": code, "timeout_ms": 30_000, **fields})
    assert response.status_code == 200, response.text
    return response.json()


def staged(api, contents):
    return [{"path": path, "file_id": upload(api, data)} for path, data in contents.items()]


def test_health_reports_the_version_that_onyx_looks_for(server, stalled_server):
    ok = eventually(
        lambda: (each := server.http().get("/health").json())["status"] == "ok" and each
    )
    without_worker = stalled_server.http().get("/health")

    assert (ok["message"], ok["version"]) == (None, "0.4.4")
    assert (without_worker.status_code, without_worker.json()["status"]) == (200, "error")


@pytest.mark.parametrize(
    ("code", "fields", "stdout"),
    [
        ("1\n'a' * 2", {"unknown": 1}, "'aa'\n"),
        ("None", {}, ""),
        ("5", {"last_line_interactive": "false"}, ""),
        ("input()", {"stdin": "in"}, "'in'\n"),
        ("ast = tree = 1\nast + tree", {"stdin": None}, "2\n"),
        ("from __future__ import annotations\ndef f(a: Missing): pass\n3", {}, "3\n"),
    ],
)
def test_the_last_line_is_echoed(api, code, fields, stdout):
    result = execute(api, code, **fields)

    assert set(result) == {*RESULT_KEYS, "files"}
    assert (result["stdout"], result["stderr"], result["exit_code"]) == (stdout, "", 0)


def test_new_and_changed_files_come_back_even_from_a_failure(api):
    code = """import os
os.mkdir('out'); os.symlink('same', 'link')
for path in ('.env', 'out/new', 'changed', 'out/__main__.py'): open(path, 'w').write(path)
1 / 0"""

    result = execute(api, code, files=staged(api, {"same": b"1", "changed": b"2"}))

    assert (result["exit_code"], "ZeroDivisionError" in result["stderr"]) == (1, True)
    assert sorted(each["path"] for each in result["files"]) == [".env", "changed", "out/new"]
    listed = {each["file_id"]: each for each in api.get("/v1/files").json()["files"]}
    for file in result["files"]:
        stored = listed[file["file_id"]]
        assert (file["kind"], uuid.UUID(file["file_id"]).version) == ("file", 4)
        assert stored["expires_at"] - stored["upload_time"] == pytest.approx(500, abs=0.01)
        assert api.get(f"/v1/files/{file['file_id']}").text == file["path"] == stored["filename"]


def test_an_input_may_be_called_main_py(api):
    files = staged(api, {"main.py": b"answer = 42"})

    result = execute(api, "import main\nmain.answer, __name__", files=files)
    failure = execute(api, "pass\n1 / 0", files=files)

    assert (result["stdout"], result["files"]) == ("(42, '__main__')\n", [])
    assert re.findall(r'File "(.*)", line (\d+)', failure["stderr"]) == [
        ("/workspace/__main__.py", "2")
    ]
    assert failure["exit_code"] == 1


def test_each_limit_ends_a_run_as_onyx_expects_and_governs_no_native_job(api):
    allocates = "print('x' * 2000); data = b'x' * 100_000_000"

    slow = execute(api, "import time; print('so far'); time.sleep(60)", timeout_ms=4000)
    busy = execute(api, "while True: pass")
    large = execute(api, allocates)
    native = api.post("/v1/jobs?wait=true", json={"code": allocates}).json()

    assert (slow["timed_out"], slow["exit_code"], slow["stdout"]) == (True, None, "so far\n")
    assert (busy["timed_out"], busy["exit_code"]) == (False, 137)
    assert (large["timed_out"], large["exit_code"]) == (False, 137)
    assert large["stdout"] == "x" * 968 + "\n...[truncated]"
    assert (native["status"], len(native["stdout"])) == ("ok", 2001)


def test_a_stream_is_ascii_stops_at_the_cap_and_ends_with_the_result(api):
    code = "print('\\u2028' + 'x' * 2000); file = open('made', 'w')"

    response = api.post("/v1/execute/stream", json={"code": code, "timeout_ms": 30_000})
    *output, last = events_of(response)

    assert response.content.isascii()
    assert (response.headers["cache-control"], response.headers["x-accel-buffering"]) == (
        "no-cache",
        "no",
    )
    assert "".join(event.data["data"] for event in output) == "\u2028" + "x" * 997
    assert {(event.name, event.data["stream"]) for event in output} == {("output", "stdout")}
    assert (last.name, set(last.data)) == ("result", {*RESULT_KEYS, "files"} - {"stdout", "stderr"})
    assert last.data["files"][0]["path"] == "made"


def test_a_run_is_cancelled_when_its_caller_leaves(api):
    request = {"code": "import time; print(1); time.sleep(60)", "timeout_ms": 70_000}
    with api.stream("POST", "/v1/execute/stream", json=request) as response:
        next(events_of(response))

    assert eventually(lambda: api.get("/v1/jobs?status=cancelled").json()["jobs"])


def test_a_run_that_never_started_is_an_error_and_no_result(stalled):
    with stalled.stream("POST", "/v1/execute/stream", json={"code": ""}) as response:
        (job,) = stalled.get("/v1/jobs").json()["jobs"]
        stalled.post(f"/v1/jobs/{job['id']}/cancel")

        (event,) = events_of(response)

    assert (job["runtime"], event.name, list(event.data)) == ("python-data", "error", ["message"])


@pytest.mark.parametrize("path", ["/v1/execute", "/v1/execute/stream"])
@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"timeout_ms": 70_001}, 422, "timeout_ms exceeds maximum"),
        ({"timeout_ms": "5"}, 422, "int_type"),
        ({"timeout_ms": 0}, 422, "greater_than_equal"),
        ({"code": 5}, 422, "string_type"),
        ({"files": [{"path": "a", "file_id": "../../../etc/hostname"}]}, 404, "not found"),
    ],
)
def test_a_bad_request_is_an_http_error(stalled, path, fields, status, words):
    response = stalled.post(path, json={"code": "", **fields})

    assert (response.status_code, words in str(response.json()["detail"]).lower()) == (status, True)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/abs", "File paths"),
        ("a/../b", "File paths"),
        ("", "empty"),
        ("./__main__.py", "reserved"),
    ],
)
def test_a_bad_path_is_an_error_and_in_a_stream_an_event(stalled, path, words):
    request = {"code": "", "files": staged(stalled, {path: b""})}

    response = stalled.post("/v1/execute", json=request)
    (event,) = events_of(stalled.post("/v1/execute/stream", json=request))

    assert (response.status_code, words in response.json()["detail"]) == (422, True)
    assert (event.name, event.data) == ("error", {"message": response.json()["detail"]})


@pytest.mark.parametrize(
    ("route", "good", "bad"),
    [
        ("bash", {"cmd": ":"}, {}),
        ("bash", {"cmd": ":"}, {"cmd": ":", "timeout_ms": 0}),
        ("bash", {"cmd": ":"}, {"cmd": ":", "timeout_ms": 60_001}),
        ("run", {"code": "1"}, {}),
        ("shell?stream=true", {"command": ":"}, {}),
    ],
)
def test_a_body_is_checked_before_its_session_is_looked_up(stalled, route, good, bad):
    path = f"/v1/sessions/code-session-{uuid.uuid4().hex}/{route}"

    assert [stalled.post(path, json=body).status_code for body in (bad, good)] == [422, 404]


@pytest.mark.parametrize(
    ("path", "bad"),
    [
        ("/v1/execute", {"timeout_ms": 60_001}),
        ("/v1/execute/stream", {"timeout_ms": 60_001}),
        ("/v1/sessions", {"ttl_seconds": 0}),
    ],
)
def test_a_body_is_checked_before_its_files_are_looked_up(stalled, path, bad):
    good = {"code": "1", "files": [{"path": "a", "file_id": str(uuid.uuid4())}]}

    assert [stalled.post(path, json=body).status_code for body in (good | bad, good)] == [422, 404]


def test_a_session_keeps_files_and_processes_but_no_shell_state(api):
    opened = api.post("/v1/sessions", json={"files": staged(api, {"__main__.py": b"in"}), "x": 1})
    session_id = opened.json()["session_id"]

    def bash(cmd, **fields):
        return api.post(f"/v1/sessions/{session_id}/bash", json={"cmd": cmd, **fields})

    assert (opened.status_code, opened.json()["memory_mb"]) == (201, 64)
    assert re.fullmatch("code-session-[0-9a-f]{32}", session_id)
    assert opened.json()["expires_at"] == pytest.approx(time.time() + 900, abs=120)
    first = bash(
        "cat __main__.py -; sleep 60 & echo $! > pid; export A='b'; cd /tmp; exit 3"
    ).json()
    assert (set(first), first["stdout"], first["exit_code"]) == (RESULT_KEYS, "in", 3)
    late = bash("sleep 60", timeout_ms=200).json()
    assert (late["timed_out"], late["exit_code"]) == (True, None)
    assert bash('kill -0 "$(cat pid)" && echo "[$A] $PWD"').json()["stdout"] == "[] /workspace\n"
    assert bash("true", timeout_ms=70_001).status_code == 422
    assert api.delete(f"/v1/sessions/{session_id}").status_code == 204
    for gone in (bash("true"), api.delete(f"/v1/sessions/{session_id}")):
        assert (gone.status_code, "not found" in gone.json()["detail"].lower()) == (404, True)


def test_a_command_neither_kills_nor_hears_the_processes_of_an_earlier_one(api, shared_fleet):
    opened = api.post("/v1/sessions", json={}).json()
    session = shared_fleet.client.session(id=opened["id"])

    def bash(cmd, **fields):
        url = f"/v1/sessions/{opened['session_id']}/bash"
        result = api.post(url, json={"cmd": cmd, **fields}).json()
        return result["stdout"], result["stderr"], result["exit_code"]

    bash("(until [ -e go ]; do sleep 0.02; done; echo late; : > said; sleep 60) & echo $! > pid")
    session.write("go", "")
    eventually(lambda: "said" in [entry.path for entry in session.list()])

    assert bash("echo own") == ("own\n", "", 0)
    assert bash("trap '' INT; echo $$ > deaf; sleep 60", timeout_ms=500) == ("", "", None)
    assert bash("kill 0") == ("", "", 143)
    assert bash("yes")[1:] == ("", 137)
    alive = "for name in pid deaf; do kill -0 $(cat $name) 2>/dev/null && echo $name; done"
    assert bash(alive)[0] == "pid\n"


def test_a_sessions_files_come_on_top_of_its_runtimes_own_room(bare_fleet, tmp_path, monkeypatch):
    (tmp_path / "more.toml").write_text('[roomy]\nextends = "python"\nlimits = { disk_mb = 2000 }')
    monkeypatch.setenv("SANDPOOL_RUNTIMES", str(tmp_path / "more.toml"))

    async def disk_mb(files_mb):
        file = File(id="", path="", size_bytes=files_mb * 2**20, sha256="")
        async with AsyncClient(bare_fleet.redis.url, namespace=bare_fleet.namespace) as client:
            return (await disk_limit_for(client, "roomy", [file]))["disk_mb"]

    assert [asyncio.run(disk_mb(files_mb)) for files_mb in (5, 500)] == [2005, 2048]


def test_a_session_ends_with_its_ttl(api):
    session = api.post("/v1/sessions", json={"ttl_seconds": 4}).headers["location"]

    assert eventually(lambda: api.post(f"{session}/bash", json={"cmd": ":"}).status_code == 404)


@pytest.mark.parametrize("ttl", [0, 86_401, "5"])
def test_a_ttl_is_an_integer_within_a_day(stalled, ttl):
    assert stalled.post("/v1/sessions", json={"ttl_seconds": ttl}).status_code == 422


def test_with_nothing_set_it_needs_no_key_and_has_pandas(full_client, shared_fleet):
    code = "import pandas as pd\npd.Series([1, 2]).plot().figure.savefig('plot.png')"

    with Server(shared_fleet) as server:
        (plot,) = execute(http := server.http(), code)["files"]

        assert http.get(f"/v1/files/{plot['file_id']}").content.startswith(b"\x89PNG")
