"""An ssh:// address and Podman are refused by everything that would use Docker."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sandpool import Client, DockerUnavailable
from sandpool_worker.docker_daemon import connect
from tests.support.fleet import SANDPOOL


@pytest.fixture(autouse=True)
def _no_ssh(tmp_path, monkeypatch):
    """Puts a stand-in for ssh first on the PATH, and checks that nothing ran it."""
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    (tmp_path / "ssh").write_text('#!/bin/sh\ntouch "$0.ran"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    yield
    assert not (tmp_path / "ssh.ran").exists()


@pytest.fixture
def daemon(monkeypatch):
    """A mock daemon that answers every request with its `version`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.version).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        names = ("Podman Engine", "Conmon", "OCI Runtime (crun)")
        server.version = {"ApiVersion": "1.41", "Components": [{"Name": name} for name in names]}
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("host", ["ssh://ada@far.invalid", " SSH://far.invalid:2222"])
def test_an_ssh_address_is_refused_with_the_remedy(monkeypatch, host):
    monkeypatch.setenv("DOCKER_HOST", host)

    with pytest.raises(DockerUnavailable, match=r"DOCKER_HOST is an ssh://.*forward its socket"):
        connect()


def test_a_context_with_an_ssh_address_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"currentContext": "far"}')
    folder = tmp_path / "contexts" / "meta" / hashlib.sha256(b"far").hexdigest()
    folder.mkdir(parents=True)
    endpoints = {"docker": {"Host": "ssh://far.invalid", "SkipTLSVerify": False}}
    meta = {"Name": "far", "Metadata": {}, "Endpoints": endpoints}
    (folder / "meta.json").write_text(json.dumps(meta))

    with pytest.raises(DockerUnavailable, match="context's host is an ssh://"):
        connect()


@pytest.mark.parametrize("components", [None, [{"Name": "Engine"}, {"Name": "containerd"}]])
def test_docker_is_not_taken_for_podman(daemon, components):
    daemon.version["Components"] = components

    with connect() as api:
        assert api.api_version == "1.41"


@pytest.mark.parametrize("command", ["worker", "build", "doctor --json", "up --no-flower"])
def test_a_command_refuses_podman_at_its_start(daemon, command):
    done = subprocess.run([*SANDPOOL, *command.split()], capture_output=True, text=True, timeout=90)

    assert done.returncode == 1
    assert "is Podman" in done.stdout + done.stderr
    assert "nstall Docker Engine" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_local_client_raises_the_refusal(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://far.invalid")

    with pytest.raises(DockerUnavailable, match="ssh://"):
        Client.local()
