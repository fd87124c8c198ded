"""No network, whether or not the cluster enforces NetworkPolicy."""

import socket

import pytest

from sandpool import Job
from tests.support.cluster.node import NODE_IP
from tests.support.waiting import eventually

TRY_SOCKETS = """
import socket, sys
def attempt(action):
    try:
        action()
    except OSError as error:
        return type(error).__name__
    return "ok"
def loopback():
    with socket.create_server(("localhost", 80)) as server:
        socket.create_connection(server.getsockname())
print(attempt(lambda: socket.create_connection((sys.argv[1], sys.argv[2]), 1)))
print(attempt(loopback), attempt(socket.socketpair), attempt(lambda: socket.socket(10, 2)))
"""
BY_POLICY = ["TimeoutError", "ok", "ok", "ok"]
BY_SECCOMP = ["PermissionError", "PermissionError", "ok", "PermissionError"]
ONLINE = '[online]\nextends = "python"\nnetwork = true\n'


@pytest.fixture
def try_sockets(fleet, node):
    """Submits a job that tries this test's listener, its loopback, a Unix socket and UDP."""
    with socket.create_server((NODE_IP, 0)) as listener:
        args = list(map(str, listener.getsockname()))
        yield lambda runtime="python": fleet.client.submit(
            Job(code=TRY_SOCKETS, args=args, runtime=runtime)
        )


@pytest.fixture
def with_online(tmp_path):
    (tmp_path / "runtimes.toml").write_text(ONLINE)
    return {
        "SANDPOOL_RUNTIMES": str(tmp_path / "runtimes.toml"),
        "SANDPOOL_KUBERNETES_RUNTIMES": "python,online",
    }


def outcomes(handle):
    return handle.result(90).stdout.split()


def test_an_enforced_policy_is_used_until_it_is_deleted(sandboxes, fleet, try_sockets, with_online):
    worker = fleet.start_worker(env=sandboxes.env() | with_online, warm=0)
    offline, online = try_sockets(), try_sockets("online")
    assert (outcomes(offline), outcomes(online)) == (BY_POLICY, ["ok"] * 4)
    assert "NetworkPolicy is enforced" in worker.log

    sandboxes.kubectl("delete", "networkpolicies", "--all")

    assert outcomes(try_sockets()) == BY_SECCOMP
    assert "no NetworkPolicy is enforced on it, and seccomp refuses" in worker.log


def test_seccomp_stands_in_for_an_ignored_policy(unenforced, fleet, try_sockets, with_online):
    worker = fleet.start_worker(env=unenforced.env() | with_online, warm=0)

    offline, online = try_sockets(), try_sockets("online")

    assert "no NetworkPolicy is enforced on it, and seccomp refuses" in worker.log
    assert outcomes(offline) == BY_SECCOMP
    eventually(lambda: "could reach the whole cluster" in online.info().message, 60)


def test_a_worker_that_must_have_the_policy_refuses_to_start_without(unenforced, fleet):
    worker = fleet.start_worker(env=unenforced.env(), wait=False, kubernetes_network="policy")

    assert worker.process.wait(90) == 1
    assert "no NetworkPolicy is enforced on it, and no sandbox may run" in worker.log
    unenforced.await_no_pods()


def test_a_listener_that_nothing_reaches_is_no_proof(unenforced, fleet, try_sockets):
    worker = fleet.start_worker(env=unenforced.env(), warm=0, kubernetes_worker_address="127.0.0.1")

    assert "NetworkPolicy cannot be tested, and seccomp refuses" in worker.log
    assert outcomes(try_sockets()) == BY_SECCOMP
