"""What a cluster does to a pod is our fault: the job is retried, and says why it waits."""

import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sandpool import Limits
from sandpool.runtimes import load_runtimes
from tests.support.cluster.access import (
    HELD,
    REPOSITORY,
    SERVICE_IMAGE,
    Sandboxes,
    name_of,
    reference_of,
    uid_in_attempt,
)
from tests.support.cluster.api_proxy import ApiProxy
from tests.support.fleet import Fleet
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(node, tmp_path_factory):
    """One worker, which has to recover from each test for the next."""
    folder, proxy = tmp_path_factory.mktemp("faults"), ApiProxy()
    sandboxes, fleet = Sandboxes(node, folder), Fleet(folder)
    proxy.start()
    try:
        env = sandboxes.env(proxy.address)
        fleet.start_worker(env=env, warm=0, kubernetes_schedule_timeout_s=5)
        yield SimpleNamespace(client=fleet.client, sandboxes=sandboxes, proxy=proxy)
    finally:
        fleet.close()
        proxy.stop()
    sandboxes.await_no_pods()


def hold(site):
    """A running job, and its pod's name."""
    handle = site.client.submit(HELD, limits=Limits(timeout_s=170))
    return handle, name_of(site.sandboxes.pod_of(uid_in_attempt(handle, 1)))


def first_cause(site, handle):
    """Let the job's next attempt succeed, and return why the first one ended."""
    site.sandboxes.release(uid_in_attempt(handle, 2))
    assert handle.result(60).ok
    return next(
        each.message for each in handle.events(60) if each.type == "queued" and each.message
    )


def await_reason(handle, text):
    """Until the job waits for a worker that says this, and is not just between attempts."""

    def says_so():
        info = handle.info()
        return info.status == "queued" and re.search(f"Worker .*{re.escape(text)}", info.message)

    eventually(says_so, 60)


def test_an_evicted_job_runs_again(site):
    handle, pod = hold(site)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{site.sandboxes.name}/pods/{pod}/eviction"

    site.sandboxes.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))

    assert first_cause(site, handle).startswith("The sandbox's pod was evicted")


def test_a_preempted_job_runs_again(site):
    handle, _ = hold(site)
    site.sandboxes.kubectl("create", "priorityclass", site.sandboxes.name, "--value=1000")

    with pod_that_displaces_sandboxes(site.sandboxes, priority_class=site.sandboxes.name):
        cause = next(each.message for each in handle.events(60) if each.message)

    assert cause.startswith("The sandbox's pod was preempted")
    assert first_cause(site, handle) == cause


def test_a_job_waits_until_a_node_has_room(site):
    with pod_that_displaces_sandboxes(site.sandboxes):
        site.sandboxes.kubectl("wait", "pod/rival", "--for=condition=PodScheduled")
        handle = site.client.submit("print(42)")
        await_reason(handle, "No node has room for a sandbox of 1 CPU")

    assert handle.result(60).stdout == "42\n"


@contextmanager
def pod_that_displaces_sandboxes(sandboxes, priority_class=""):
    """Only those of its own namespace, so that other tests go on."""
    apart = {
        "labelSelector": {"matchLabels": {"sandpool.network": "none"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    context = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "idle", "image": SERVICE_IMAGE, "securityContext": context}
    spec = {
        "priorityClassName": priority_class,
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        },
        "terminationGracePeriodSeconds": 0,
        "containers": [container | {"command": ["sleep", "999"]}],
    }
    sandboxes.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "rival"}, "spec": spec}
    )
    try:
        yield
    finally:
        sandboxes.kubectl("delete", "pod/rival")


def test_a_job_on_a_node_that_falls_silent_runs_again_long_before_its_timeout(site):
    handle, pod = hold(site)
    # What the node controller writes after 50 s of silence. The one node is needed by other tests.
    change = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})

    site.sandboxes.kubectl("patch", "pod", pod, "--subresource=status", "--patch", change)

    assert first_cause(site, handle) == "The sandbox's node, node, has stopped answering."


def test_a_job_waits_for_a_full_quota_without_using_an_attempt(site):
    running, _ = hold(site)
    site.sandboxes.kubectl("create", "quota", "full", "--hard=pods=1")
    try:
        site.sandboxes.kubectl("wait", "quota/full", "--for=jsonpath={.status.used.pods}=1")
        waiting = site.client.submit("print(42)")
        await_reason(waiting, "has exceeded quota: full")

        site.sandboxes.release(uid_in_attempt(running, 1))

        results = [each.result(90) for each in (running, waiting)]
    finally:
        site.sandboxes.kubectl("delete", "quota", "full")
    assert [(each.status, each.attempts) for each in results] == [("ok", 1)] * 2


def test_a_job_outlasts_the_loss_of_the_api_server(site):
    handle, pod = hold(site)

    site.proxy.stop()
    try:
        await_reason(handle, "is paused. Kubernetes did not answer")
    finally:
        site.proxy.start()

    assert first_cause(site, handle) == "The connection to the sandbox's pod was lost."
    eventually(lambda: pod not in map(name_of, site.sandboxes.list("pods")))


def test_a_job_waits_for_an_image_that_cannot_be_pulled(node, sandboxes, fleet):
    python, closed_port = load_runtimes()["python"], "127.0.0.1:1/runtimes"
    env = sandboxes.env() | {
        "SANDPOOL_KUBERNETES_REPOSITORY": closed_port,
        "SANDPOOL_KUBERNETES_PULL_POLICY": "IfNotPresent",
    }
    fleet.start_worker(env=env, warm=0)

    handle = fleet.client.submit("print(42)")
    await_reason(handle, f"The node cannot pull the image {reference_of(python, closed_port)}")
    node.ctr("images", "tag", reference_of(python, REPOSITORY), reference_of(python, closed_port))

    result = handle.result(60)
    assert (result.stdout, result.attempts) == ("42\n", 1)
