"""Checks that a cluster and the settings can run sandboxes, and holds the doctor's remedies."""

import re
from collections.abc import Mapping

from sandpool.errors import ConfigError, EngineUnavailable
from sandpool.models.runtime import Runtime
from sandpool.settings import Settings
from sandpool_worker.engines.kubernetes.api import Api
from sandpool_worker.engines.kubernetes.config import local_architecture, names_in
from sandpool_worker.images.recipe import top_layer
from sandpool_worker.images.registry import Repository
from sandpool_worker.sandbox.policy import Guard

OLDEST_VERSION = (1, 33)
"""The first that resizes a running pod by default."""
PERMISSIONS = {
    ("", "pods"): ("create", "delete", "list", "watch"),
    # A websocket starts as a GET, and newer servers ask for `create` as well.
    ("", "pods/exec"): ("create", "get"),
    ("", "pods/resize"): ("patch",),
    ("batch", "jobs"): ("create", "delete", "list", "patch"),
}
"""All that a worker needs, and only in the sandboxes' namespace."""

REMEDIES: dict[Guard | None, str] = {
    Guard.CPU: "Check that the kubelet enforces CPU limits (`cpuCFSQuota`).",
    Guard.MEMORY: "Check that the nodes have the memory cgroup, and no swap for Guaranteed pods.",
    Guard.NETWORK: "Set SANDPOOL_KUBERNETES_NETWORK=seccomp, which needs no network plugin's help.",
    Guard.SUPERVISOR: "Under gVisor this is expected, and the worker enforces the limits itself.",
    None: "Something changes sandpool's pods; exempt their namespace from mutating webhooks.",
}


def image_references(settings: Settings, runtimes: Mapping[str, Runtime]) -> dict[str, str]:
    """The name under which `sandpool build --push` stores each offered runtime's image."""
    if settings.kubernetes_repository is None:
        raise ConfigError(
            "The nodes need a registry to pull sandbox images from; run `sandpool build --push "
            "REPOSITORY`, and set SANDPOOL_KUBERNETES_REPOSITORY to that name."
        )
    repository, references = Repository(settings.kubernetes_repository).name, {}
    for name in names_in(settings.kubernetes_runtimes) or [""]:
        if name not in runtimes:
            raise ConfigError(
                f"SANDPOOL_KUBERNETES_RUNTIMES names no runtime {name!r}; choose from "
                f"{', '.join(runtimes)}."
            )
        _check_runtime(runtimes[name])
        recipe = top_layer(runtimes[name]).tag.partition(":")[2]
        references[name] = f"{repository}:{recipe}-{local_architecture()}"
    return references


def check_version(api: Api) -> str:
    """The server's version. Raises `EngineUnavailable` if it is too old."""
    version = str(api.get("tell its version", "/version")["gitVersion"]).removeprefix("v")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION:
        raise EngineUnavailable(
            f"Kubernetes {version} cannot resize a running pod; upgrade to "
            f"{'.'.join(map(str, OLDEST_VERSION))} or later, or use the Docker engine."
        )
    return version


def check_permissions(api: Api) -> None:
    """Raise `EngineUnavailable` now for what would otherwise fail some job later."""
    lacking = [
        f"{verb} {resource}"
        for (group, resource), verbs in PERMISSIONS.items()
        for verb in verbs
        if not _is_allowed(api, verb, group, resource)
    ]
    if lacking:
        raise EngineUnavailable(
            f"The worker may not {', '.join(lacking)} in the namespace {api.namespace}; check "
            "SANDPOOL_KUBERNETES_NAMESPACE, and bind the chart's Role there to its account."
        )


def _is_allowed(api: Api, verb: str, group: str, resource: str) -> bool:
    kind, _, part = resource.partition("/")
    asked = {"namespace": api.namespace, "verb": verb, "group": group, "resource": kind}
    review = {"spec": {"resourceAttributes": asked | {"subresource": part}}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(api.create("tell the worker's permissions", path, review)["status"]["allowed"])


def _check_runtime(runtime: Runtime) -> None:
    """Refuse a runtime whose table asks for a guard or a mount that a pod cannot have."""
    if not runtime.executable:
        raise ConfigError(
            f"Runtime {runtime.name!r} has executable = false, but a pod's folders cannot be "
            "mounted noexec; remove that key, or use another engine."
        )
    for source in runtime.volumes.values():
        if source.startswith("/"):
            raise ConfigError(
                f"Runtime {runtime.name!r} mounts the host's {source}, which a restricted pod may "
                "not; name a PersistentVolumeClaim of the sandboxes' namespace instead."
            )
