"""A pod's stream, size and end, for what the test cluster cannot bring about."""

import json
import select
import socket
from unittest.mock import MagicMock

import pytest
from websocket import ABNF, WebSocket

from sandpool import Limits
from sandpool.formatting import MIB
from sandpool_worker.engines.kubernetes import pod, stream
from sandpool_worker.engines.kubernetes.api import Refused
from sandpool_worker.engines.kubernetes.pod import DoesNotFit, Facts, Pod
from sandpool_worker.engines.kubernetes.room import RecentSizes
from sandpool_worker.engines.kubernetes.status import disruption
from sandpool_worker.engines.kubernetes.watch import PodState, PodWatch
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.engine import Capabilities, Resources
from sandpool_worker.sandbox.interface import EngineError, Observer, Step
from sandpool_worker.sandbox.protocol import BrokenChannel
from sandpool_worker.sandbox.supervised import SupervisedSandbox
from tests.support.fake_container import BEGUN, READY

OOM_KILLED = {"exitCode": 137, "reason": "OOMKilled"}


class Cluster:
    """A started pod, and the far ends of its websocket and its watch."""

    def __init__(self):
        near, self.far = socket.socketpair()
        connection = WebSocket()
        connection.sock, connection.connected = near, True
        self.api, self.state = MagicMock(), PodState()
        self.api.exec.return_value = connection
        self.set_status(state={"running": {}})
        watch = MagicMock(track=lambda _: self.state, wait=lambda _, done, __: done(self.state.pod))
        plan = MagicMock(size=Resources(600 * MIB, 1, 8))
        self.pod = Pod(self.api, watch, plan, Capabilities(), lambda _: None)
        self.pod.start({}, 1)

    def set_status(self, conditions=(), **container):
        status = {"conditions": conditions, "containerStatuses": [{"name": "sandbox", **container}]}
        self.state.pod = {"spec": {"nodeName": "node"}, "status": status}

    def write(self, channel, data):
        self.far.sendall(frame_of(channel, data))

    def report(self, **fields):
        self.write(2, json.dumps(fields).encode() + b"\n")

    def end(self, ending, **report):
        self.report(ended=True, **report)
        self.far.shutdown(socket.SHUT_WR)
        self.set_status(state={"terminated": ending})

    def received(self):
        reader = WebSocket()
        reader.sock = self.far
        return reader.recv_frame().data


def frame_of(channel, data):
    return ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, bytes([channel]) + data).format()


@pytest.fixture
def cluster():
    cluster = Cluster()
    with cluster.far:
        yield cluster
    cluster.pod.destroy(force=True)


def status_after(cluster, ending, **report):
    """Of a program whose container ends so, with no warning that its memory was nearly full."""
    cluster.write(1, READY + BEGUN)
    sandbox = SupervisedSandbox(cluster.pod)
    sandbox.await_ready()
    cluster.end(ending, **report)
    return sandbox.run(Step(["program"], Limits()), Observer()).exit_info.status


def test_a_group_kill_at_the_containers_own_limit_is_the_programs(cluster):
    cluster.pod.facts = Facts(kills_as_group=True)

    assert status_after(cluster, OOM_KILLED) == "memory_limit"


def test_the_relays_count_names_the_limit_when_containerd_misses_the_oom_kill(cluster):
    cluster.pod.facts = Facts(kills_as_group=True)
    ending = {"exitCode": 137, "reason": "Error"}

    assert status_after(cluster, ending, killed_at_limit=True) == "memory_limit"


@pytest.mark.parametrize(
    ("group", "ending", "report"),
    [
        (True, OOM_KILLED, {"killed_by_host": True}),
        (False, OOM_KILLED, {}),
        (True, {"exitCode": 137, "reason": "Error"}, {}),
        (True, {"exitCode": 0, "reason": "OOMKilled"}, {}),
    ],
    ids=["the node's memory", "the supervisor alone", "another kill", "its input closed"],
)
def test_any_other_kill_is_our_fault(cluster, group, ending, report):
    cluster.pod.facts = Facts(kills_as_group=group)

    with pytest.raises(EngineError):
        status_after(cluster, ending, **report)


def test_an_earlier_kill_of_a_child_does_not_explain_a_crash(cluster):
    assert status_after(cluster, {"exitCode": 1, "reason": "OOMKilled"}) == "error"


def test_a_message_that_a_timeout_splits_arrives_whole(cluster):
    frame = frame_of(1, b"x" * 1000)

    cluster.far.sendall(frame[:500])
    first = cluster.pod.receive(0.01)
    cluster.far.sendall(frame[500:])

    assert (first, cluster.pod.receive(1)) == (b"", b"x" * 1000)


def test_output_before_the_end_is_read_and_reports_are_no_output(cluster):
    cluster.report(cpu_s=1.5)
    cluster.report(stderr="y" * 9000)
    cluster.write(2, b"not JSON\n[]\n")
    cluster.write(1, b"last")
    cluster.end({"exitCode": 1})

    assert cluster.pod.receive(1) == b"last"
    with pytest.raises(BrokenChannel):
        cluster.pod.receive(1)
    assert cluster.pod.cpu_s() == 1.5
    assert cluster.pod.diagnostics() == ("y" * 9000 + "not JSON\n[]\n")[-4096:]


def test_a_connection_that_a_write_found_lost_can_still_be_waited_on(cluster):
    cluster.far.close()
    with pytest.raises(BrokenChannel):
        cluster.pod.send(b"input")

    assert select.select([cluster.pod], [], [], 0)[0] == [cluster.pod]
    with pytest.raises(BrokenChannel):
        cluster.pod.receive(0)


def test_destroying_a_pod_ends_its_connection(cluster):
    cluster.pod.destroy(force=False)

    assert cluster.far.recv(1, socket.MSG_DONTWAIT) == b""


def test_an_idle_stream_is_kept_alive_with_an_empty_write(cluster, monkeypatch):
    monkeypatch.setattr(stream, "_KEEP_ALIVE_S", 0)

    cluster.pod.receive(0)

    assert cluster.received() == b"\0"


def test_less_memory_takes_a_balloon_and_no_request(cluster):
    cluster.pod.resize(Resources(100 * MIB, 1, 4))

    assert cluster.received()[1:] == protocol.encode(protocol.BALLOON, b"%d" % (500 * MIB))
    cluster.api.patch.assert_not_called()


def test_a_resize_that_the_node_puts_off_is_our_fault(cluster):
    pending = {"type": "PodResizePending", "message": "Node didn't have enough resource: cpu"}
    cluster.set_status([pending], resources={"limits": {"cpu": "1", "memory": "600Mi"}})

    with pytest.raises(EngineError, match=r"to 4 CPU and 600 MB \(Node didn't have enough"):
        cluster.pod.resize(Resources(100 * MIB, 4, 4))


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({"reason": "Evicted", "message": "Low on memory."}, "by its node (Low on memory)."),
        ({"reason": "OutOfcpu"}, "by its node (OutOfcpu)."),
        (
            {
                "conditions": [
                    {"type": "ContainersReady", "status": "True"},
                    {"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady"},
                    {"type": "DisruptionTarget", "status": "False"},
                ]
            },
            None,
        ),
    ],
)
def test_what_the_kubelet_does_is_a_disruption_and_a_readiness_gate_is_none(status, cause):
    found = disruption({"metadata": {}, "status": status})

    assert found == (cause and f"The sandbox's pod was stopped {cause}")


def test_only_a_size_that_has_fitted_lately_is_worth_waiting_for():
    clock = MagicMock(return_value=0)
    sizes = RecentSizes(clock)
    sizes.add(Resources(550 * MIB, 2, 8))
    asked = [Resources(553 * MIB, 1, 64), Resources(900 * MIB, 1, 8), Resources(MIB, 4, 8)]

    assert list(map(sizes.covers, asked)) == [True, False, False]
    clock.return_value = 601
    assert not sizes.covers(asked[0])


@pytest.mark.parametrize(("gone_after_s", "waited_s"), [(0, 4), (10, 13.5), (999, 33.5)])
def test_a_full_quota_is_waited_for_while_an_own_pod_leaves(monkeypatch, gone_after_s, waited_s):
    api, sleeps = MagicMock(), []
    api.create.side_effect = Refused("create", 403, b'{"message": "exceeded quota: full"}')
    monkeypatch.setattr(PodWatch, "_follow", lambda _: None)
    watch = PodWatch(api, "ours")

    def now():
        trial = {"metadata": {"name": "trial", "deletionTimestamp": "now"}}
        watch._note(trial, deleted=sum(sleeps) >= gone_after_s)
        return sum(sleeps)

    monkeypatch.setattr(pod, "time", MagicMock(monotonic=now, sleep=sleeps.append))

    with pytest.raises(DoesNotFit, match="exceeded quota: full"):
        Pod(api, watch, MagicMock(), Capabilities(), lambda _: None).start({}, 1)

    assert sum(sleeps) == waited_s


@pytest.mark.parametrize("status", [409, 429])
def test_a_leaving_pod_is_no_reason_to_wait_out_other_refusals(monkeypatch, status):
    api, watch, sleeps = MagicMock(), MagicMock(any_is_leaving=lambda: True), []
    api.create.side_effect = Refused("create", status, b'{"message": "try later"}')
    monkeypatch.setattr(pod, "time", MagicMock(monotonic=lambda: sum(sleeps), sleep=sleeps.append))

    with pytest.raises(Refused, match="try later"):
        Pod(api, watch, MagicMock(), Capabilities(), lambda _: None).start({}, 1)

    assert sum(sleeps) == 4
