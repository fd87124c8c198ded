"""Looks up the current image of a runtime in the Docker daemon."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import docker
from docker.errors import NotFound

from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import as_unavailable
from sandpool_worker.images.layer import INSTALLED_LABEL, LOCALHOST_LABEL
from sandpool_worker.images.recipe import top_layer
from sandpool_worker.sandbox.engine import Image


def parse_image(tag: str, details: dict[str, Any]) -> Image:
    """Read what `docker inspect` reports."""
    labels = details["Config"].get("Labels") or {}
    return Image(
        id=details["Id"],
        tag=tag,
        created_at=datetime.fromisoformat(labels.get(INSTALLED_LABEL) or details["Created"]),
        volumes=tuple(sorted(details["Config"].get("Volumes") or ())),
        resolves_localhost=labels.get(LOCALHOST_LABEL) == "true",
    )


def find_image(api: docker.APIClient, runtime: Runtime) -> Image | None:
    """The image built from the runtime's present recipe, if the daemon has it. One API call."""
    return find_images(api, {runtime.name: runtime}).get(runtime.name)


def find_images(api: docker.APIClient, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
    """The images that the daemon has, by runtime. A shared image is looked up once."""
    tags = {name: top_layer(runtime).tag for name, runtime in runtimes.items()}
    with as_unavailable():
        found = {tag: inspect(api, tag) for tag in set(tags.values())}
    return {name: parse_image(tag, each) for name, tag in tags.items() if (each := found[tag])}


def inspect(api: docker.APIClient, name: str) -> dict[str, Any] | None:
    """The details of a local image, or None."""
    try:
        return dict(api.inspect_image(name))  # type: ignore[no-untyped-call]
    except NotFound:
        return None
