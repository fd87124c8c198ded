"""A built image, and how to find the current one of a runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import docker
from docker.errors import NotFound

from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import reaching_docker
from sandpool_worker.images.layer import INSTALLED_LABEL, LOCALHOST_LABEL
from sandpool_worker.images.recipe import top_layer


@dataclass(frozen=True)
class Image:
    """An image in which a runtime's jobs can run."""

    id: str
    """Changes with a refresh, which the tag does not."""
    tag: str
    created_at: datetime
    """When its oldest packages were installed. A new supervisor does not make it younger."""
    volumes: tuple[str, ...]
    """The paths that it declares as VOLUME, which Docker makes writable unless they are covered."""
    resolves_localhost: bool
    """Whether `localhost` resolves with the empty /etc/hosts of `NetworkDisabled`."""

    @classmethod
    def from_details(cls, tag: str, details: dict[str, Any]) -> Self:
        """Read what `docker inspect` reports."""
        labels = details["Config"].get("Labels") or {}
        return cls(
            id=details["Id"],
            tag=tag,
            created_at=datetime.fromisoformat(labels.get(INSTALLED_LABEL) or details["Created"]),
            volumes=tuple(sorted(details["Config"].get("Volumes") or ())),
            resolves_localhost=labels.get(LOCALHOST_LABEL) == "true",
        )


def find_image(api: docker.APIClient, runtime: Runtime) -> Image | None:
    """The image built from the runtime's present recipe, if the daemon has it. One API call."""
    tag = top_layer(runtime).tag
    with reaching_docker():
        details = inspect(api, tag)
    return None if details is None else Image.from_details(tag, details)


def find_images(api: docker.APIClient, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
    """Those that the daemon has, by runtime. A shared one is asked for once."""
    tags = {name: top_layer(runtime).tag for name, runtime in runtimes.items()}
    askers = {tag: runtimes[name] for name, tag in tags.items()}
    found = {tag: find_image(api, runtime) for tag, runtime in askers.items()}
    return {name: image for name, tag in tags.items() if (image := found[tag])}


def inspect(api: docker.APIClient, name: str) -> dict[str, Any] | None:
    """The details of a local image, or None."""
    try:
        details: dict[str, Any] = api.inspect_image(name)  # type: ignore[no-untyped-call]
    except NotFound:
        return None
    return details
