"""Hosts that share a bucket, and no directory."""

import hashlib
import os
import random
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sandpool import BlobStoreError, Case, Client, ConfigError, NotFound
from sandpool.store import blobs
from sandpool.store.blobs.s3 import S3Blobs
from sandpool.store.connection import Connection
from sandpool_worker.execution.storage import Storage
from tests.support.fleet import Fleet
from tests.support.s3_server import S3Server, aws_variables
from tests.support.waiting import free_port

REVERSES = "open('out.bin', 'wb').write(open('in.bin', 'rb').read()[::-1]); print('x' * 200_000)"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server
    server.kill()


@pytest.fixture(scope="module")
def site(s3, base_images, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("site"), blob_url="s3://blobs/site")
    try:
        fleet.start_worker()
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def folder(s3):
    made = S3Blobs(f"s3://blobs/{uuid.uuid4().hex}", "marker")
    made.create()
    return made


def put(folder, content):
    staged = folder.stage([content])
    folder.commit([staged])
    folder.discard(staged)
    return staged.sha256


def test_input_output_and_produced_files_travel_through_the_bucket(site, s3):
    data = random.Random(1).randbytes(12 * 1024 * 1024)  # More than one part of an upload.

    result = site.client.run(REVERSES, files={"in.bin": data}, timeout=60)
    again = site.client.run(REVERSES, files={"in.bin": result.files["out.bin"]}, timeout=60)

    assert result.stdout == "x" * 200_000 + "\n"
    assert result.files["out.bin"].read() == data[::-1]
    assert again.files["out.bin"].read() == data
    assert hashlib.sha256(data).hexdigest() in {key[-64:] for key in s3.keys("site")}
    assert not site.blob_dir.exists()


def test_cases_and_sessions_use_it_too(site):
    lines = "".join(f"{number}\n" for number in range(50_000))
    cases = [Case(stdin=lines, expected=lines), Case(stdin=lines, expected=lines + "more")]

    result = site.client.run("cat", runtime="bash", cases=cases, timeout=60)
    with site.client.session() as session:
        session.write("lines.txt", lines)
        read_back = session.read("lines.txt")

    assert [case.passed for case in result.cases] == [True, False]
    assert read_back == lines.encode()


@pytest.mark.parametrize("content", [b"", b"one\ntwo\n"])
def test_a_blob_reads_like_a_file(folder, content):
    with folder.open(put(folder, content)) as blob:
        assert blob.seek(0, os.SEEK_END) == len(content)
        assert blob.read(1) == b""
        blob.seek(0)
        assert list(blob) == content.splitlines(keepends=True)
        blob.seek(0)
        assert blob.read() == content


def test_a_collected_blob_is_said_to_have_expired(folder):
    digest = put(folder, b"content")

    folder.delete(digest)
    folder.delete(digest)

    assert not folder.has(digest)
    with pytest.raises(NotFound, match="SANDPOOL_RESULT_TTL_S"):
        folder.open(digest)


def test_blobs_are_deleted_from_a_service_without_bulk_delete(monkeypatch):
    deleted = []

    class Service(BaseHTTPRequestHandler):
        """Answers DeleteObjects, which is a POST, with 501."""

        def do_DELETE(self):
            deleted.append(self.path)
            self.send_response(204)
            self.end_headers()

    prefix, digest = uuid.uuid4().hex, "ab" * 32
    with HTTPServer(("127.0.0.1", 0), Service) as service:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in aws_variables(f"http://127.0.0.1:{service.server_port}").items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=service.handle_request, daemon=True).start()

        S3Blobs(f"s3://blobs/{prefix}", "marker").delete(digest)

    assert deleted == [f"/blobs/{prefix}/marker/ab/{digest}"]


def test_a_host_that_names_another_prefix_is_told_which_one_is_in_use(site):
    with (
        Client(site.redis.url, blob_url="s3://blobs/other", namespace=site.namespace) as client,
        pytest.raises(BlobStoreError, match="first seen at s3://blobs/site"),
    ):
        client.submit("pass", files={"in.bin": bytes(200_000)})


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "refuses this user; check AWS_ACCESS_KEY_ID"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{port}", "cannot be used.*AWS_ENDPOINT_URL"),
    ],
)
def test_a_store_out_of_reach_gives_one_sentence(s3, monkeypatch, variable, value, remedy):
    monkeypatch.setenv(variable, value.format(port=free_port()))

    with pytest.raises(BlobStoreError, match=remedy) as caught:
        S3Blobs(f"s3://blobs/{uuid.uuid4().hex}", "marker").create()

    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("url", ["s3://", "s3://key:secret@bucket", "gs://bucket", "s3://b?x=1"])
def test_a_url_that_is_no_bucket_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigError, match="s3://BUCKET/PREFIX") as caught:
        Client(blob_url=url)

    assert "secret" not in str(caught.value)


def test_input_is_fetched_before_the_step_that_reads_it(site):
    storage = Storage(Connection(site.settings), site.settings.blob_store)
    data = random.Random(2).randbytes(200_000)
    content = storage.put(data)

    source = storage.prefetch(storage.source(content))
    Connection(site.settings).run(blobs.find(site.settings.blob_store)).delete(content.digest)

    assert b"".join(source.chunks()) == data
    storage.close()


FORKS = """
import os, sandpool
client = sandpool.Client()
def in_a_child():
    if os.fork() == 0:
        try:
            print(client.run("open('f', 'w').write('made')").files["f"].read_text(), flush=True)
        except sandpool.BlobStoreError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
client.run("pass")
in_a_child()
client.run("open('f', 'w').write('made')").files["f"].read()
in_a_child()
"""


def test_a_fork_works_before_the_first_file_and_is_explained_after_it(site):
    output = subprocess.check_output([sys.executable, "-c", FORKS], env=site.env(), timeout=60)

    before, after = output.decode().splitlines()
    assert before == "made"
    assert "forked after its parent had used S3" in after


def test_an_outage_costs_a_call_its_files_alone(site, s3):
    """Last, since it ends the server."""
    with site.client.session() as session:
        session.run("kept = 41")
        s3.kill()

        result = session.run("open('f', 'w').write('x'); print('y' * 99_999); kept + 1")

        assert (result.status, result.files, result.stdout_truncated) == ("ok", {}, True)
        assert "stay in the workspace" in result.message
        assert session.run("kept, open('f').read()").stdout == "(41, 'x')\n"
