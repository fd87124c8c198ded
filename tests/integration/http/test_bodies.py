"""Uploads, downloads and the limits on a body."""

import hashlib
import re
import socket
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from pathlib import Path

import pytest

from sandpool.formatting import MIB
from tests.support.server import upload
from tests.support.waiting import eventually

JSON = {"content-type": "application/json"}
FORM = {"content-type": "multipart/form-data; boundary=edge"}
FILE_PART = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
END = b"\r\n--edge--\r\n"


@contextmanager
def unfinished(http, path, headers, start=b""):
    """A request whose body never ends."""
    lines = {"host": "localhost", "authorization": http.headers["authorization"], **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    with socket.create_connection(("127.0.0.1", http.base_url.port), timeout=60) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + start)
        yield connection


def answer_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read().decode()


def staged(server):
    return list(server.fleet.blob_dir.glob("*/staging/*"))


def peak_memory_mb(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def test_a_file_is_stored_listed_downloaded_and_deleted(stalled):
    first, second = upload(stalled, b"same", "a.txt"), upload(stalled, b"same", "b.txt")
    listed = stalled.get("/v1/files").json()["files"]
    assert {(each["file_id"], each["filename"], each["size_bytes"]) for each in listed} == {
        (first, "a.txt", 4),
        (second, "b.txt", 4),
    }

    assert stalled.delete(f"/v1/files/{first}").status_code == 204

    assert stalled.get(f"/v1/files/{first}").status_code == 404
    assert stalled.delete(f"/v1/files/{first}").status_code == 404
    assert stalled.get(f"/v1/files/{second}").content == b"same"
    assert stalled.get(f"/v1/files/{upload(stalled, b'')}").content == b""


def test_a_produced_page_is_a_download_and_its_name_stays_text(api):
    code = "open('é\";x=<b>.html', 'w').write('<script>alert(1)</script>')"
    (file,) = api.post("/v1/jobs?wait=true", json={"code": code}).json()["files"].values()

    headers = api.get(f"/v1/files/{file['id']}").headers

    assert headers["content-type"] == "application/octet-stream"
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("sandbox")
    assert headers["content-disposition"] == (
        "attachment; filename=\"___x=<b>.html\"; filename*=UTF-8''%C3%A9%22%3Bx%3D%3Cb%3E.html"
    )


def test_a_large_file_goes_in_and_out_without_being_held(stalled, stalled_server):
    block, blocks = bytes(range(256)) * 4096, 128
    before_mb = peak_memory_mb(stalled_server)

    body = iter([FILE_PART, *[block] * blocks, END])
    stored = stalled.post("/v1/files", content=body, headers=FORM).json()
    digest = hashlib.sha256()
    with stalled.stream("GET", f"/v1/files/{stored['file_id']}") as response:
        for chunk in response.iter_raw():
            digest.update(chunk)

    assert (stored["size_bytes"], stored["sha256"]) == (blocks * MIB, digest.hexdigest())
    assert peak_memory_mb(stalled_server) - before_mb < blocks / 2


@pytest.mark.parametrize(("path", "kind"), [("/v1/jobs", JSON), ("/v1/files", FORM)])
def test_a_body_that_is_declared_too_large_is_refused_unread(stalled, path, kind):
    with unfinished(stalled, path, {**kind, "content-length": 10**10}) as connection:
        status, text = answer_on(connection)

    assert (status, "exceeds maximum" in text) == (413, True)


@pytest.mark.parametrize(
    ("path", "kind", "start", "mb"),
    [("/v1/jobs", JSON, b"", 33), ("/v1/files", FORM, FILE_PART, 4)],
)
def test_a_body_of_unknown_length_is_refused_at_its_limit(api, server, path, kind, start, mb):
    data = start + bytes(mb * MIB)
    chunk = b"%x\r\n%s\r\n" % (len(data), data)

    with unfinished(api, path, {**kind, "transfer-encoding": "chunked"}, chunk) as connection:
        assert answer_on(connection)[0] == 413

    assert api.get("/v1/files").json() == {"files": []}


def test_an_upload_may_be_exactly_as_large_as_the_limit(api):
    assert upload(api, bytes(3 * MIB))
    assert api.post("/v1/files", files={"file": bytes(3 * MIB + 1)}).status_code == 413


def test_stalled_uploads_block_no_other_and_leave_nothing(stalled, stalled_server):
    file_id = upload(stalled, b"there")
    headers = {**FORM, "content-length": MIB}
    with ExitStack() as uploads:
        for _ in range(40):  # More than asyncio's shared threads.
            uploads.enter_context(unfinished(stalled, "/v1/files", headers, FILE_PART + b"half"))
        eventually(lambda: len(staged(stalled_server)) == 40)

        assert stalled.get(f"/v1/files/{file_id}").content == b"there"

    eventually(lambda: not staged(stalled_server))
    assert len(stalled.get("/v1/files").json()["files"]) == 1


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        (FORM, FILE_PART + b"cut short", 400),
        (FORM, b"--edge\r\nno header\r\n\r\n", 400),
        (FORM, FILE_PART.replace(b'"file"', b'"other"') + b"x" + END, 422),
        ({"content-type": "multipart/form-data"}, b"", 400),
        (JSON, b"{}", 422),
    ],
)
def test_a_broken_form_stores_nothing(stalled, headers, body, status):
    assert stalled.post("/v1/files", content=body, headers=headers).status_code == status
    assert stalled.get("/v1/files").json() == {"files": []}


def test_other_parts_of_a_form_are_passed_over_and_a_name_is_optional(stalled):
    other = FILE_PART.replace(b'"file"', b'"purpose"') + b"tests\r\n"
    body = other + FILE_PART.replace(b'; filename="f"', b"") + b"data\r\n" + other + END[2:]

    stored = stalled.post("/v1/files", content=body, headers=FORM).json()

    assert (stored["filename"], stored["size_bytes"]) == ("unnamed", 4)


def test_json_is_bounded_in_values_and_depth_but_not_in_the_commas_of_its_text(stalled):
    many = stalled.post("/v1/jobs", json={"code": "", "args": [1] * 500_001})
    deep = stalled.post("/v1/jobs", content=b"[" * 100_000, headers=JSON)
    table = stalled.post("/v1/jobs", json={"code": "\\", "stdin": '",' * 500_001})

    assert (many.status_code, deep.status_code, table.status_code) == (413, 400, 202)
