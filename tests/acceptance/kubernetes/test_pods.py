"""A sandbox's pod: its settings, its size, and its end."""

import json
import sys

import pytest

from sandpool import Limits
from sandpool_worker.engines.kubernetes.owner import DEADLINE_S
from tests.support.cluster.access import HELD, name_of, uid_in_attempt
from tests.support.tools import run
from tests.support.waiting import eventually

FORK_UNTIL_REFUSED = """
import os, time
try:
    for count in range(1, 99): os.fork() or time.sleep(999)
except BlockingIOError:
    open("count", "w").write(str(count))
"""
GROW = "held = []\nwhile True: held.append(b'x' * 2**20); print(len(held), flush=True)"


def test_a_dead_workers_pods_leave_with_no_other_worker_to_remove_them(sandboxes, fleet):
    worker = fleet.start_worker(env=sandboxes.env(), warm=1)
    handle = fleet.client.submit(HELD, limits=Limits(timeout_s=170))
    pod = name_of(sandboxes.pod_of(uid_in_attempt(handle, 1)))

    worker.kill()

    # Its processes end at once, which frees what it reserved. The object stays until the deadline.
    sandboxes.kubectl("wait", f"pod/{pod}", "--for=jsonpath={.status.phase}=Succeeded")
    sandboxes.await_no_pods(DEADLINE_S + 30)


def test_a_warm_pod_is_resized_for_its_job_and_two_pods_share_no_process_limit(sandboxes, fleet):
    fleet.start_worker(env=sandboxes.env(), warm=1)
    eventually(lambda: fleet.client.status().workers[0].warm, 60)
    (warm,) = map(name_of, sandboxes.list("pods", "--field-selector=status.phase=Running"))
    limits = Limits(memory_mb=700, cpus=1.5, processes=10, timeout_s=170)

    first = fleet.client.submit(FORK_UNTIL_REFUSED + HELD + GROW, limits=limits)
    uid = uid_in_attempt(first, 1)
    pod = sandboxes.pod_of(uid)
    second = fleet.client.run(FORK_UNTIL_REFUSED, limits=Limits(processes=10), timeout=60)
    sandboxes.release(uid)
    result = first.result(60)

    assert name_of(pod) == warm
    assert pod["spec"]["containers"][-1]["resources"]["limits"]["cpu"] == "1500m"
    assert [each.files["count"].read() for each in (result, second)] == [b"10", b"10"]
    assert (result.status, result.limits_hit) == ("memory_limit", ["memory", "processes"])
    assert 680 <= int(result.stdout.split()[-1]) <= 704


def test_placement_and_the_nodes_seccomp_profile_reach_the_pod(node, sandboxes, fleet):
    profile = run(sys.executable, "-m", "sandpool_worker.engines.kubernetes.seccomp")
    (node.state / "var-lib/kubelet/seccomp/ours.json").write_text(profile)
    runc = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    sandboxes.create(runc | {"metadata": {"name": "runc"}})
    toleration = {"key": "sandpool", "operator": "Exists"}
    env = sandboxes.env() | {"SANDPOOL_KUBERNETES_SECCOMP_PROFILE": "ours.json"}
    fleet.start_worker(
        env=env,
        warm=0,
        kubernetes_runtime_class="runc",
        kubernetes_node_selector='{"kubernetes.io/hostname": "node"}',
        kubernetes_tolerations=json.dumps([toleration]),
        kubernetes_pull_secrets="first, second",
        kubernetes_uids="5000-5999",
    )
    report = (
        "import resource as r; r.setrlimit(4, (0, 0)); print(r.getrlimit(4), file=open('f', 'w'))"
    )

    handle = fleet.client.submit(HELD + report)
    spec = sandboxes.pod_of(uid := uid_in_attempt(handle, 1))["spec"]
    sandboxes.release(uid)

    assert handle.result(60).files["f"].read() == b"(1, 1)\n"
    seccomp = spec["containers"][-1]["securityContext"]["seccompProfile"]
    assert seccomp == {"type": "Localhost", "localhostProfile": "ours.json"}
    assert (spec["runtimeClassName"], uid // 1000) == ("runc", 5)
    assert spec["nodeSelector"]["kubernetes.io/hostname"] == "node"
    assert toleration in spec["tolerations"]
    assert spec["imagePullSecrets"] == [{"name": "first"}, {"name": "second"}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"NAMESPACE": "elsewhere"}, "may not create pods, delete pods"),
        ({"RUNTIME_CLASS": "absent"}, 'RuntimeClass "absent" not found'),
    ],
)
def test_a_worker_that_can_make_no_pod_says_why_and_exits(sandboxes, fleet, change, message):
    env = {f"SANDPOOL_KUBERNETES_{name}": value for name, value in change.items()}

    worker = fleet.start_worker(env=sandboxes.env() | env, wait=False)

    assert worker.process.wait(60) == 1
    assert message in worker.log
