"""Stalled connections cannot use up a worker's threads, or keep a scrape out."""

import socket
from contextlib import ExitStack, contextmanager

import httpx
from prometheus_client import CollectorRegistry, Gauge

from sandpool_worker.metrics_server import MAX_CONNECTIONS, MetricsServer


@contextmanager
def serving(monkeypatch, within_s):
    monkeypatch.setattr("sandpool_worker.metrics_server.SCRAPE_WITHIN_S", within_s)
    registry = CollectorRegistry()
    Gauge("answer", "A figure", registry=registry).set(42)
    with MetricsServer("127.0.0.1", 0, registry) as server:
        server.start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


def test_a_connection_that_never_finishes_its_request_is_closed(capsys, monkeypatch):
    with (
        serving(monkeypatch, within_s=0.1) as address,
        socket.create_connection(address, 30) as stalled,
    ):
        stalled.sendall(b"GET /metrics HTTP/1.1\r\nHost: ")

        assert stalled.recv(1) == b""
    assert capsys.readouterr().err == ""


def test_the_oldest_connection_makes_room_for_a_scrape(monkeypatch):
    with serving(monkeypatch, within_s=3600) as address, ExitStack() as stack:
        oldest, *_ = [
            stack.enter_context(socket.create_connection(address, 30))
            for _ in range(MAX_CONNECTIONS + 1)
        ]

        scraped = httpx.get(f"http://127.0.0.1:{address[1]}/metrics", trust_env=False, timeout=30)

        assert "answer 42.0" in scraped.text
        assert oldest.recv(1) == b""
