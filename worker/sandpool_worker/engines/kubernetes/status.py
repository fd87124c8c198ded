"""Reads a pod's status: whether it runs, and if not, why, with the remedy."""

from decimal import Decimal

from kubernetes.utils import parse_quantity

from sandpool_worker.engines.kubernetes.api import Object
from sandpool_worker.engines.kubernetes.config import SANDBOX

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_PULL_REMEDY = (
    "push it with `sandpool build --push` from this release of sandpool, and check "
    "SANDPOOL_KUBERNETES_REPOSITORY and SANDPOOL_KUBERNETES_PULL_SECRETS"
)


def condition(pod: Object, kind: str) -> Object:
    """The pod's condition of this type, or an empty one."""
    found = pod.get("status", {}).get("conditions", ())
    return next((each for each in found if each["type"] == kind), {})


def explanation(state: Object) -> str:
    """The text of a condition or a state. A semicolon would be taken for the start of a remedy."""
    text = state.get("message") or state.get("reason") or "no reason is given"
    return " ".join(text.replace(";", ",").split()).rstrip(".")[:400]


def is_scheduled(pod: Object) -> bool:
    return bool(pod.get("spec", {}).get("nodeName"))


def is_running(pod: Object) -> bool:
    containers = _containers(pod)
    return bool(containers) and all("running" in each["state"] for each in containers)


def termination(pod: Object) -> Object:
    """How the sandbox's container ended, if it has. The pod's phase lags behind this."""
    return dict(_sandbox(pod).get("state", {}).get("terminated", {}))


def actual_limits(pod: Object) -> dict[str, Decimal]:
    """The limits that the node has applied to the sandbox's container."""
    limits = _sandbox(pod).get("resources", {}).get("limits", {})
    return {name: parse_quantity(quantity) for name, quantity in limits.items()}


def disruption(pod: Object) -> str | None:
    """What the cluster has done to the pod, if it has taken it away or lost it."""
    target, ready = condition(pod, "DisruptionTarget"), condition(pod, "Ready")
    if target.get("status") == "True":
        verb = "preempted" if "Preemption" in target.get("reason", "") else "evicted"
        return f"The sandbox's pod was {verb} ({explanation(target)})."
    if pod.get("status", {}).get("reason"):  # The kubelet has refused it, or evicted it.
        return f"The sandbox's pod was stopped by its node ({explanation(pod['status'])})."
    if "deletionTimestamp" in pod["metadata"]:
        return "The sandbox's pod was deleted."
    # The node controller clears this one condition, without a reason, when a node falls silent.
    containers_ready = condition(pod, "ContainersReady").get("status") == "True"
    if containers_ready and ready.get("status") == "False" and not ready.get("reason"):
        return f"The sandbox's node, {pod['spec']['nodeName']}, has stopped answering."
    return None


def start_failure(pod: Object) -> str | None:
    """Why one of its containers will not run, or no longer does."""
    for container in _containers(pod):
        waiting, ended = (container["state"].get(name) for name in ("waiting", "terminated"))
        if waiting and waiting.get("reason") in _PULL_FAILURES:
            cause = f"{container['image']} ({explanation(waiting)})"
            return f"The node cannot pull the image {cause}; {_PULL_REMEDY}."
        if state := ended or (waiting if waiting and waiting["reason"] not in _ON_ITS_WAY else {}):
            return f"The pod's {container['name']} container did not start: {explanation(state)}."
    return None


def _containers(pod: Object) -> list[Object]:
    return list(pod.get("status", {}).get("containerStatuses", ()))


def _sandbox(pod: Object) -> Object:
    return next((each for each in _containers(pod) if each["name"] == SANDBOX), {})
