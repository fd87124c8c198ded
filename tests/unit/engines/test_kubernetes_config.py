"""The Kubernetes engine translates the policy into a restricted pod, or says what it cannot."""

import sys
from unittest.mock import MagicMock

import pytest
from kubernetes_validate.utils import latest_version, validate

from sandpool.errors import ConfigError, EngineUnavailable
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings, load_settings
from sandpool_worker.engines import connect_engine
from sandpool_worker.engines.kubernetes import checks, config
from sandpool_worker.sandbox.engine import Resources, WorkerLabels
from sandpool_worker.sandbox.policy import Guard

OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "worker-1", "uid": "1"}
REPOSITORY = "registry.test/runtimes"


def runtime_with(**changes):
    return load_runtimes()["python"].model_copy(update=changes)


def plan_of(**changes):
    size, runtime = Resources(2**26, 0.25, 8), runtime_with(**changes)
    return config.PodPlan("p", runtime, "image", 2, size, 70000, "none", "ours.json", {}, OWNER)


def spec_of(settings=None, **changes):
    return config.pod_manifest(settings or Settings(), plan_of(**changes))["spec"]


def test_every_guard_but_apparmor_is_translated():
    assert set(Guard) - set(config.guard_options(Settings(), plan_of())) == {Guard.APPARMOR}


@pytest.mark.parametrize("version", ["1.33", latest_version()])
def test_the_manifests_fit_the_strict_schema(version):
    settings = Settings(kubernetes_priority_class="low", kubernetes_pull_secrets="login")
    manifests = [
        config.pod_manifest(settings, plan_of(volumes={"/data": "claim"})),
        config.pod_manifest(settings, plan_of(oci_runtime="gvisor")),
        config.owner_manifest("worker-1", WorkerLabels("n", "i", "w" * 99), 60),
    ]

    assert {validate(each, version, strict=True) for each in manifests} == {version[:4]}


def test_both_containers_are_confined_and_guaranteed_and_get_no_variable():
    spec = spec_of(env={"TOKEN": "the operator's"})
    relay, sandbox = spec["containers"]
    confined = {
        "runAsNonRoot": True,
        "runAsUser": 70000,
        "runAsGroup": 1000,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    profile = {"type": "Localhost", "localhostProfile": "ours.json"}

    assert relay["securityContext"] == confined
    assert sandbox["securityContext"] == confined | {"seccompProfile": profile}
    assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert sandbox["resources"]["limits"] == {"cpu": "250m", "memory": str(2**26)}
    for container in (relay, sandbox):
        assert container["resources"]["requests"] == container["resources"]["limits"]
        assert "env" not in container
    assert spec["automountServiceAccountToken"] is spec["enableServiceLinks"] is False
    assert {volume["emptyDir"]["medium"] for volume in spec["volumes"]} == {"Memory"}


def test_a_guest_kernel_gets_the_usual_uid_and_no_subpath():
    spec = spec_of(Settings(kubernetes_runtime_class="kata"))

    assert spec["runtimeClassName"] == "kata"
    assert [each["securityContext"]["runAsUser"] for each in spec["containers"]] == [1001, 1000]
    assert "subPath" not in str(spec)


def test_a_runtimes_own_class_wins_and_its_volumes_are_read_only_claims():
    settings = Settings(kubernetes_runtime_class="kata")

    spec = spec_of(settings, oci_runtime="gvisor", volumes={"/data": "sets"})

    assert spec["runtimeClassName"] == "gvisor"
    assert spec["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "sets", "readOnly": True}
    mount = spec["containers"][1]["volumeMounts"][-1]
    assert (mount["mountPath"], mount["readOnly"]) == ("/data", True)


@pytest.mark.parametrize(
    ("given", "changes", "message"),
    [
        ({"kubernetes_repository": None}, {}, "set SANDPOOL_KUBERNETES_REPOSITORY"),
        ({"kubernetes_repository": "runtimes"}, {}, "a registry's host"),
        ({"kubernetes_runtimes": "python,cobol"}, {}, "names no runtime 'cobol'"),
        ({"kubernetes_runtimes": ","}, {}, "names no runtime"),
        ({}, {"executable": False}, "cannot be mounted noexec"),
        ({}, {"volumes": {"/data": "/srv"}}, "name a PersistentVolumeClaim"),
    ],
)
def test_what_a_pod_cannot_run_is_refused_at_the_start(given, changes, message):
    settings = Settings(**{"kubernetes_repository": REPOSITORY} | given)

    with pytest.raises(ConfigError, match=message):
        checks.image_references(settings, load_runtimes() | {"python": runtime_with(**changes)})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("node_selector", "pool=jobs", "JSON such as"),
        ("node_selector", '{"gpu": true}', "JSON such as"),
        ("tolerations", '{"key": "jobs"}', "JSON such as"),
        ("uids", "0-5000", "FIRST-LAST"),
        ("uids", "1000-1998", "FIRST-LAST"),
        ("uids", "1000-2147483648", "FIRST-LAST"),
        ("namespace", "Upper", "pattern"),
        ("worker_address", "host.test", "address"),
    ],
)
def test_a_wrong_setting_is_named(name, value, message):
    with pytest.raises(ConfigError, match=f"SANDPOOL_KUBERNETES_{name.upper()} .*{message}"):
        load_settings(**{f"kubernetes_{name}": value})


def test_a_server_that_cannot_resize_pods_is_refused():
    api = MagicMock()
    api.get.side_effect = [{"gitVersion": "v1.33.1-eks-1"}, {"gitVersion": "v1.32.9"}]

    assert checks.check_version(api) == "1.33.1-eks-1"
    with pytest.raises(EngineUnavailable, match=r"upgrade to 1\.33"):
        checks.check_version(api)


@pytest.mark.parametrize("text", [None, "", "{{"], ids=["absent", "empty", "damaged"])
def test_an_unusable_kubeconfig_is_explained(text, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if text is not None:
        (tmp_path / "config").write_text(text)

    with pytest.raises(EngineUnavailable, match=r"no usable login .*; set KUBECONFIG"):
        connect_engine(Settings(engine="kubernetes", kubernetes_repository=REPOSITORY))


def test_the_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if ".engines.kubernetes." in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "websocket", None)

    with pytest.raises(EngineUnavailable, match=r"pip install 'sandpool\[kubernetes\]'"):
        connect_engine(Settings(engine="kubernetes"))
