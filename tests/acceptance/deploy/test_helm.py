"""The chart, as Helm renders it. tests/acceptance/kubernetes installs it."""

import json
import re

import pytest
import yaml
from kubernetes_validate.utils import latest_version, validate

from sandpool import Job
from sandpool.settings import Settings
from sandpool_worker.engines.kubernetes.checks import PERMISSIONS
from sandpool_worker.engines.kubernetes.network import PORTS
from sandpool_worker.engines.options import merge
from tests.support.fleet import SANDPOOL
from tests.support.helm_chart import (
    CHART,
    LEAST,
    MONITORING,
    ON_PODS,
    RUNTIMES,
    SECRETS,
    VARIANTS,
    containers,
    containers_in,
    environment,
    every_variant,
    objects,
    pods,
    rendered,
    template,
    with_docker,
)
from tests.support.manual import code_blocks
from tests.support.tools import LONGEST_DRAIN_S, run, tool


@every_variant
def test_helm_lint_passes(variant):
    output = run(
        tool("helm"), "lint", "--strict", CHART, "-f", "-", input=json.dumps(VARIANTS[variant])
    )

    assert "0 chart(s) failed" in output


@pytest.mark.parametrize(
    ("variant", "version"),
    [
        ("least", "1.29"),
        ("bundled", latest_version()),
        ("external", latest_version()),
        ("pods", "1.33"),
    ],
)
def test_every_object_fits_the_strict_schema(variant, version):
    items = [item for kind in rendered(variant).values() for item in kind.values()]
    built_in = [item for item in items if not item["apiVersion"].startswith("keda.sh/")]

    assert {validate(item, version, strict=True) for item in built_in} == {version[:4]}


@with_docker
def test_everything_but_the_docker_daemon_is_confined(variant):
    confined = {name: each["securityContext"] for name, each in containers(variant).items()}

    assert confined.pop("docker") == {"privileged": True}
    assert confined.keys() >= {"api", "images", "worker"}
    for context in confined.values():
        assert context == {
            "runAsNonRoot": True,
            "runAsUser": 10001,
            "runAsGroup": 10001,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
    for pod in pods(variant).values():
        assert pod["automountServiceAccountToken"] is False
        assert not any("hostPath" in volume for volume in pod.get("volumes", ()))


def test_with_pods_for_sandboxes_every_container_is_confined_and_none_knows_docker():
    confined = containers("least")["api"]["securityContext"]

    assert containers("pods").keys() == {"api", "worker", "flower", "redis"}
    assert all(each["securityContext"] == confined for each in containers("pods").values())
    assert not re.search("privileged|hostPath|docker", json.dumps(rendered("pods")), re.IGNORECASE)
    tokens = {name: pod["automountServiceAccountToken"] for name, pod in pods("pods").items()}
    assert tokens == {"api": False, "flower": False, "redis": False, "worker": True}


def test_the_default_engine_adds_no_namespace_and_no_rights():
    assert not rendered("least").keys() & {"Namespace", "Role", "RoleBinding", "ServiceAccount"}


def test_the_role_has_what_a_worker_checks_for_and_nothing_else():
    role, namespace = rendered("pods")["Role"]["worker"], rendered("pods")["Namespace"]["sandboxes"]

    granted = {(*r["apiGroups"], *r["resources"]): tuple(r["verbs"]) for r in role["rules"]}

    assert granted == PERMISSIONS
    assert role["metadata"]["namespace"] == namespace["metadata"]["name"]
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"


def test_sandboxes_are_denied_all_traffic_even_without_the_other_policies():
    found = objects(LEAST | ON_PODS | {"networkPolicy": {"enabled": False}})["NetworkPolicy"]
    policies = {name: each["spec"] for name, each in found.items()}

    assert policies.pop("deny") == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    assert policies.keys() == {"control", "open"}
    for name, policy in policies.items():
        assert policy["podSelector"] == {"matchLabels": {"sandpool.network": name}}
        assert policy["policyTypes"] == ["Egress"]


def test_only_the_sandboxes_own_policy_stands_between_them_and_the_workers_listener():
    policies = {name: each["spec"] for name, each in rendered("pods")["NetworkPolicy"].items()}
    (inward,), (outward,) = policies["worker"]["ingress"], policies["control"]["egress"]
    namespace = {"kubernetes.io/metadata.name": "default-sandpool-sandboxes"}

    assert inward["ports"] == outward["ports"] == [{"port": PORTS[0], "endPort": PORTS[-1]}]
    assert inward["from"] == [{"namespaceSelector": {"matchLabels": namespace}}]
    assert outward["to"][0]["podSelector"] == policies["worker"]["podSelector"]


def test_the_pull_policy_reaches_every_container():
    found = objects(LEAST | {"imagePullPolicy": "Never"})
    specs = [each["spec"]["template"]["spec"] for each in found["Deployment"].values()]
    specs.append(found["StatefulSet"]["redis"]["spec"]["template"]["spec"])

    assert [each["imagePullPolicy"] for pod in specs for each in containers_in(pod)] == [
        "Never"
    ] * 6


@every_variant
def test_every_mount_has_its_volume_and_every_lasting_container_its_probes(variant):
    for name, pod in pods(variant).items():
        mounted = {mount["name"] for each in containers_in(pod) for mount in each["volumeMounts"]}
        assert mounted == ({"data"} if name == "redis" else {v["name"] for v in pod["volumes"]})
        assert pod["containers"][0].keys() >= {"livenessProbe", "readinessProbe"}


def test_the_daemon_starts_first_outlasts_the_drain_and_has_no_tcp_port():
    pod = pods("bundled")["worker"]
    daemon, images = pod["initContainers"]

    assert pod["terminationGracePeriodSeconds"] >= LONGEST_DRAIN_S
    assert pods("bundled")["api"]["terminationGracePeriodSeconds"] >= LONGEST_DRAIN_S
    assert (daemon["restartPolicy"], "startupProbe" in daemon) == ("Always", True)
    host = environment("bundled", "worker")["DOCKER_HOST"]
    assert daemon["args"] == ["dockerd", f"--host={host}", "--group=10001", "--mtu=1450"]
    assert host.startswith("unix://")
    assert images["args"] == ["build", "python", "bash", "--pull=registry.example.com/runtimes"]
    assert daemon["resources"]["requests"].items() >= {"cpu": "6", "memory": "8960Mi"}.items()


@pytest.mark.parametrize("name", ["api", "images", "worker", "flower"])
def test_each_command_and_its_flags_exist(name):
    args = containers("bundled")[name]["args"]

    assert f"sandpool {args[0]}" in run(*SANDPOOL, *args, "--help")


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("bundled", {"redis_url": "redis://:r@sandpool-redis:6379/0", "max_queued": 5_000_000}),
        ("external", {"redis_url": "rediss://:r@redis.test:6380/2", "blob_url": "s3://b/p"}),
        (
            "pods",
            {
                "engine": "kubernetes",
                "slots": 6,
                "kubernetes_namespace": "default-sandpool-sandboxes",
                "kubernetes_repository": "r.test/runtimes",
                "kubernetes_runtimes": "python,c",
                "kubernetes_pull_policy": "Always",
                "kubernetes_pull_secrets": "login",
                "kubernetes_runtime_class": "gvisor",
                "kubernetes_node_selector": '{"pool":"jobs"}',
                "kubernetes_tolerations": '[{"key":"jobs","operator":"Exists"}]',
                "kubernetes_network": "policy",
            },
        ),
    ],
)
def test_a_worker_understands_its_variables(variant, expected, monkeypatch):
    for name, value in environment(variant, "worker").items():
        assert not name.startswith("SANDPOOL_") or name[9:].lower() in Settings.model_fields
        monkeypatch.setenv(name, value)

    assert Settings().model_dump().items() >= expected.items()


def test_each_container_gets_only_its_own_secrets():
    def keys(container):
        sources = [item["valueFrom"] for item in container["env"] if "valueFrom" in item]
        return {source["secretKeyRef"]["key"] for source in sources}

    assert {name: keys(each) for name, each in containers("least").items()} == {
        "api": {"redis-password", "api-keys"},
        "worker": {"redis-password", "webhook-secret"},
        "flower": {"redis-password", "flower-password"},
        "redis": {"redis-password"},
        "images": set(),
        "docker": set(),
    }
    assert "Secret" not in rendered("least")


def test_external_services_replace_the_bundled_ones():
    assert not rendered("external").keys() & {"StatefulSet", "PersistentVolumeClaim"}
    assert pods("external").keys() == rendered("external")["NetworkPolicy"].keys()
    assert environment("external", "api")["AWS_ENDPOINT_URL"] == "https://s3.test"


def test_a_changed_runtimes_file_replaces_the_workers_and_not_redis():
    other = objects(VARIANTS["bundled"] | {"sandboxes": {"runtimesToml": "# None."}})
    before, after = (
        found["Deployment"]["worker"]["spec"]["template"]["metadata"]
        for found in (rendered("bundled"), other)
    )

    assert rendered("bundled")["ConfigMap"]["runtimes"]["data"] == {"runtimes.toml": RUNTIMES}
    assert before != after
    assert other["StatefulSet"] == rendered("bundled")["StatefulSet"]


def test_only_named_peers_get_in_and_redis_reaches_nothing():
    policies = {name: each["spec"] for name, each in rendered("bundled")["NetworkPolicy"].items()}

    assert policies.keys() == pods("bundled").keys()
    assert all(policy["policyTypes"] == ["Ingress", "Egress"] for policy in policies.values())
    assert "ingress" not in policies["flower"]
    assert policies["worker"]["ingress"] == [{"ports": [{"port": 9100}], "from": MONITORING}]
    assert [rule["ports"][0]["port"] for rule in policies["worker"]["egress"]] == [53, 6379]
    assert "egress" not in policies["redis"]
    ours, keda = policies["redis"]["ingress"][0]["from"]
    assert ours["podSelector"]["matchLabels"]["app.kubernetes.io/instance"] == "sandpool"
    assert keda == {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "keda"}}}


def test_keda_owns_the_replicas_and_counts_what_the_store_keeps(fleet):
    found = objects(VARIANTS["bundled"] | {"keyPrefix": fleet.namespace})
    scaler, worker = found["ScaledObject"]["worker"]["spec"], found["Deployment"]["worker"]
    fleet.start_worker(slots=1, warm=0)
    handles = [fleet.client.submit(Job(code="sleep 100", runtime="bash")) for _ in range(3)]
    next(event for event in handles[0].events(60) if event.type == "started")

    counts = {
        trigger["name"]: fleet.redis.client.zcard(trigger["metadata"]["listName"])
        for trigger in scaler["triggers"]
    }

    assert counts == {"queued": 2, "running": 1}
    assert scaler["scaleTargetRef"]["name"] == worker["metadata"]["name"]
    assert "replicas" not in worker["spec"]


def test_keda_asks_the_sentinels_with_their_own_login():
    sentinel = {"name": "main", "username": "asker", "password": True}
    keda = {"enabled": True, "redis": {"address": "a.test:1,b.test:2", "sentinel": sentinel}}

    found = objects(LEAST | {"redis": {"bundled": False}, "keda": keda})

    for trigger in found["ScaledObject"]["worker"]["spec"]["triggers"]:
        given = trigger["metadata"]
        assert (trigger["type"], given["addresses"]) == ("redis-sentinel", "a.test:1,b.test:2")
        assert (given["sentinelMaster"], given["sentinelUsername"]) == ("main", "asker")
    secrets = found["TriggerAuthentication"]["redis"]["spec"]["secretTargetRef"]
    assert {each["parameter"]: each["key"] for each in secrets} == {
        "password": "redis-password",
        "sentinelPassword": "sentinel-password",
    }


def test_the_longest_release_names_stay_valid_and_apart():
    first, second = (objects(LEAST, "x" * 52 + last)["StatefulSet"]["redis"] for last in "ab")

    assert len(first["metadata"]["name"]) <= 52
    assert first["metadata"]["name"] != second["metadata"]["name"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": ""}, "image is not set"),
        ({"secrets": {}}, "no default for api-keys"),
        ({"secrets": {"values": {"api-keys": "k"}}}, "no default for redis-password"),
        ({"secrets": {"values": SECRETS}, "redis": {"bundled": False}}, "no default for redis-url"),
        ({"secrets": {"values": SECRETS}, "blobs": {"s3": {"url": "s3://b"}}}, "aws-access-key-id"),
        ({"secrets": {"values": SECRETS | {"redis-password": "a/b"}}}, "part of a URL"),
        ({"secrets": {"existing": "mine", "values": SECRETS}}, "either"),
        ({"keda": {"enabled": True}, "redis": {"bundled": False}}, "keda.redis.address"),
        ({"keda": {"enabled": True, "minReplicas": 11}}, "above keda.maxReplicas"),
        ({"worker": {"engine": "oci"}}, "engine"),
        ({"worker": {"engine": "kubernetes"}}, "sandboxes.repository"),
        (ON_PODS | {"sandboxes": {"repository": "r", "namespace": "default"}}, "no other pod"),
        ({"sandboxes": {"runtimeClassName": "gvisor"}}, "would have no effect"),
        ({"worker": {"slots": 0}}, "slots"),
        ({"worker": {"replica": 3}}, "replica"),
        ({"worker": {"placement": {"hostNetwork": True}}}, "hostNetwork"),
    ],
)
def test_values_that_cannot_work_are_refused(change, message):
    done = template(LEAST | change)

    assert done.returncode != 0
    assert message in done.stderr


def test_the_values_in_the_manual_render():
    first, *others = map(yaml.safe_load, code_blocks("docs/how-to/kubernetes.md", "yaml"))

    assert others
    for values in (first, *(merge(first, other) for other in others)):
        assert objects(values)["Deployment"].keys() >= {"api", "worker"}


@with_docker
def test_the_values_of_the_last_release_render_the_same(variant):
    """Null removes the chart's default, as `--reuse-values` of an older release does."""
    without = {"worker": {"engine": None}, "keda": {"redis": {"sentinel": None}}}

    done = template(merge(VARIANTS[variant], without))

    assert (done.returncode, done.stdout) == (0, template(VARIANTS[variant]).stdout)
