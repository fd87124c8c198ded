"""Peers that stall are dropped, and those that are only slow or patient are not."""

import http.client
import select
import socket
import sys
import time
from contextlib import closing, suppress

import pytest

from sandpool.formatting import KIB, MIB
from tests.support.fleet import Fleet
from tests.support.results import finish_with
from tests.support.server import Server, upload
from tests.support.waiting import eventually

LIMIT_S = 1
SERVE = f"""
from sandpool.http import server
server.IDLE_S = server.STALL_S = {LIMIT_S}
server.CHECK_EVERY_S = 0.05
from sandpool.cli import main
main()
"""
HEADER_START = b"GET /ready HTTP/1.1\r\nHost: localhost\r\nX-Slow: "
OUTPUT = b"a" * (8 * MIB)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its limits are short, and it has no worker."""
    fleet = Fleet(tmp_path_factory.mktemp("stalls"))
    try:
        with Server(fleet, argv=(sys.executable, "-c", SERVE, "serve", "--port", "0")) as server:
            yield server
    finally:
        fleet.close()


@pytest.fixture(scope="module")
def large(server):
    """The path of each kind of large reply."""
    job_id = server.http().post("/v1/jobs", json={"code": ""}).json()["id"]
    finish_with(server.fleet, job_id, OUTPUT)
    return {
        "result": f"/v1/jobs/{job_id}",
        "events": f"/v1/jobs/{job_id}/events",
        "download": f"/v1/files/{upload(server.http(), OUTPUT)}",
    }


@pytest.fixture
def connection(server):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KIB)
        connection.sock.settimeout(30)
        connection.sock.connect(("127.0.0.1", server.port))
        yield connection


def is_dropped_while_sending(sock, filler):
    """Sends `filler` twenty times a second, until the server hangs up."""
    with suppress(ConnectionError):
        for _ in range(600):
            if select.select([sock], [], [], 0.05)[0]:
                return sock.recv(1) == b""
            sock.sendall(filler)
        return False
    return True


@pytest.mark.parametrize(
    ("kept_alive", "start", "filler"),
    [
        pytest.param(False, b"", b"", id="silent"),
        pytest.param(False, HEADER_START, b"a", id="a byte at a time"),
        pytest.param(True, HEADER_START, b"", id="half of a second header"),
        pytest.param(True, HEADER_START, b"a", id="a second header a byte at a time"),
    ],
)
def test_a_connection_that_never_finishes_a_header_is_closed(connection, kept_alive, start, filler):
    if kept_alive:
        connection.request("GET", "/ready")
        connection.getresponse().read()

    connection.sock.sendall(start)

    assert is_dropped_while_sending(connection.sock, filler)


def test_the_body_of_a_refused_request_cannot_hold_a_connection(connection):
    connection.request("POST", "/nowhere", headers={"Content-Length": str(MIB)})
    refusal = connection.getresponse()
    refusal.read()

    assert refusal.status == 404
    assert is_dropped_while_sending(connection.sock, b"a")


@pytest.mark.parametrize("kind", ["result", "events", "download"])
def test_a_reader_that_stalls_is_dropped_and_its_request_ends(server, large, connection, kind):
    connection.request("GET", large[kind])
    response = connection.getresponse()

    eventually(lambda: connection.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    assert response.status == 200
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
    eventually(lambda: "sandpool_http_requests_open 1.0" in server.http().get("/metrics").text)


@pytest.mark.parametrize("kind", ["result", "download"])
def test_a_slow_reader_gets_everything(large, connection, kind):
    connection.request("GET", large[kind])
    response, body = connection.getresponse(), b""

    for _ in range(100):  # Twice the limit, for less than the kernel would buffer.
        body += response.read(8 * KIB)
        time.sleep(LIMIT_S / 50)
    body += response.read()

    assert OUTPUT in body


def test_a_quiet_wait_outlasts_both_limits(server):
    query = {"wait": True, "wait_s": 2 * LIMIT_S}

    response = server.http().post("/v1/jobs", params=query, json={"code": ""})

    assert "is still queued" in response.json()["message"]
