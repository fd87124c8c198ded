"""Sessions, over a real socket."""

import pytest

from sandpool.formatting import MIB
from tests.support.server import events_of, upload


@pytest.fixture
def session(api):
    return api.post("/v1/sessions", json={"runtime": "python"}).headers["location"]


def test_a_session_keeps_its_state_until_it_is_closed(api):
    files = {"a": "text", "b": {"base64": "/w=="}, "c/d": {"file_id": upload(api, b"stored")}}
    request = {"runtime": "python", "files": files, "metadata": {"user": 7}}
    opened = api.post("/v1/sessions", json=request)
    session = opened.headers["location"]

    api.post(f"{session}/run", json={"code": "data = [open(p, 'rb').read() for p in ('a', 'b')]"})
    api.post(f"{session}/shell", json={"command": "cd c"})

    assert api.post(f"{session}/run", json={"code": "data"}).json()["stdout"] == (
        "[b'text', b'\\xff']\n"
    )
    assert api.post(f"{session}/shell", json={"command": "cat d"}).json()["stdout"] == "stored"
    (listed,) = api.get("/v1/sessions").json()["sessions"]
    assert listed == api.get(session).json()
    assert (listed["metadata"], listed["expires_at"], listed["memory_mb"]) == (
        {"user": 7},
        None,
        512,
    )
    assert api.delete(session).status_code == 204
    assert (api.get(session).status_code, api.get(session).json()["code"]) == (404, "session_lost")
    assert api.get("/v1/sessions").json() == {"sessions": []}


def test_files_go_into_and_out_of_the_workspace(api, session):
    content = bytes(4 * MIB)  # Over Onyx's MAX_FILE_SIZE_MB, which governs only its own routes.

    assert api.put(f"{session}/files/data/é.bin", content=content).status_code == 204

    assert api.get(f"{session}/files/data/é.bin").content == content
    assert api.get(f"{session}/files", params={"path": "data"}).json() == {
        "entries": [{"path": "data/é.bin", "kind": "file", "size_bytes": len(content)}]
    }
    refused = [api.get(f"{session}/files/{path}") for path in ("missing", "data", "%2E%2E/x")]
    assert [each.status_code for each in refused] == [404, 409, 422]
    assert api.get("/v1/files").json() == {"files": []}


def test_a_call_streams_its_output_and_its_files_can_be_downloaded(api, session):
    code = "print('one'); open('made', 'w').write('content')"

    *output, last = events_of(api.post(f"{session}/run?stream=true", json={"code": code}))

    assert "".join(event.data["text"] for event in output) == "one\n7\n"
    assert api.get(f"/v1/files/{last.data['result']['files']['made']['id']}").text == "content"


def test_a_stream_ends_with_an_error_when_its_session_does(api, session):
    command = {"command": "echo begun; sleep 60"}
    with api.stream("POST", f"{session}/shell?stream=true", json=command) as response:
        events = events_of(response)
        assert next(events).name == "output"

        api.delete(session)

        assert [(each.name, each.data["code"]) for each in events] == [("error", "session_lost")]


def test_a_session_whose_files_do_not_go_in_is_not_left_open(api):
    request = {"runtime": "python", "limits": {"disk_mb": 1}, "files": {"big": "x" * 2 * MIB}}

    response = api.post("/v1/sessions", json=request)

    assert (response.status_code, "disk_mb" in response.text) == (409, True)
    assert api.get("/v1/sessions").json() == {"sessions": []}


def test_a_session_is_refused_without_a_worker_or_with_an_unknown_field(stalled):
    no_room = stalled.post("/v1/sessions", json={"runtime": "python"})
    misspelt = stalled.post("/v1/sessions", json={"runtime": "python", "limit": {}})

    assert (no_room.status_code, "retry-after" in no_room.headers) == (429, True)
    assert (misspelt.status_code, "'limit'" in misspelt.text) == (422, True)
