"""Finds each runtime's image in the Docker daemon, and builds the layers that are missing."""

import fcntl
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError

from sandpool.errors import BuildError
from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import as_unavailable, inspect_image
from sandpool_worker.images.container import build_layer
from sandpool_worker.images.failures import StepFailed, explain_failure, save_log, shorten
from sandpool_worker.images.layer import (
    INSTALLED_LABEL,
    LAYER_LABEL,
    LOCALHOST_LABEL,
    Layer,
    Origin,
    Progress,
)
from sandpool_worker.images.origin import obtain_origin
from sandpool_worker.images.recipe import TOP_LAYER, top_layer
from sandpool_worker.sandbox.engine import Image

_ACTIVITIES = {
    "packages": "Installing the runtime's packages",
    "adapted": "Adding the sandbox user",
    "runtime": "Adding the supervisor",
}
_PROGRESS_LINE = re.compile(r"Fetched |\d+ upgraded|Collecting |Installing collected")
_inspected: dict[tuple[str, str], Image] = {}
"""By tag and id. An id is the hash of the image, so an entry never goes stale."""


def find_images(api: docker.APIClient, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
    """The image of each runtime whose present recipe is built."""
    tags = {name: top_layer(runtime).tag for name, runtime in runtimes.items()}
    with as_unavailable():
        found = find_tagged(api, set(tags.values()))
    return {name: found[tag] for name, tag in tags.items() if tag in found}


def find_tagged(api: docker.APIClient, tags: Collection[str]) -> dict[str, Image]:
    """The runtime's image under each tag that has one.

    Workers ask every few seconds, so it takes one request however many tags there are.
    """
    listed = api.images(f"sandpool/{TOP_LAYER}")
    ids = {tag: each["Id"] for each in listed for tag in each["RepoTags"] or () if tag in tags}
    for tag, image_id in ids.items() - _inspected.keys():
        if details := inspect_image(api, image_id):
            _inspected[tag, image_id] = parse_image(tag, details)
    return {key[0]: _inspected[key] for key in ids.items() if key in _inspected}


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


def build_images(
    api: docker.APIClient, runtimes: Iterable[Runtime], *, refresh: bool = False, progress: Progress
) -> dict[str, Image]:
    """Each runtime's image by its name, built if it is missing.

    `refresh` rebuilds every layer with current packages, a shared one only once, under the same
    tags. A runtime keeps its old image until the new one is complete.
    Raises `BuildError` or `DockerUnavailable`.
    """
    builder = _Builder(api, refresh, progress)
    with as_unavailable():
        if refresh:
            remove_replaced_images(api)
        return {runtime.name: builder.image(runtime) for runtime in runtimes}


def ensure_layer(api: docker.APIClient, layer: Layer, *, progress: Progress) -> None:
    """Build a layer that belongs to no runtime, unless it exists. Raises as `build_images` does."""
    with as_unavailable(), _as_build_error(f"The image {layer.tag}"):
        _Builder(api, False, progress).ensure(layer)


@contextmanager
def _as_build_error(subject: str) -> Iterator[None]:
    """Turn a failure into a `BuildError` with its cause, a remedy and any log's path."""
    try:
        yield
        return
    except StepFailed as failure:
        explanation = f"{explain_failure(failure.log)}\n{save_log(failure.log)}"
    except APIError as error:
        explanation = explain_failure([str(error.explanation or error)])
    except OSError as error:
        if error.filename is None:  # Not one of our files, so the daemon's connection.
            raise
        explanation = explain_failure([str(error)])
    raise BuildError(f"{subject} could not be built:\n{explanation}") from None


class _Builder:
    """Builds layers from the bottom up, each at most once."""

    def __init__(self, api: docker.APIClient, refresh: bool, progress: Progress) -> None:
        self._api = api
        self._refresh = refresh
        self._progress = progress
        self._built: set[str] = set()
        self._origins: dict[Origin, tuple[str, datetime]] = {}

    def image(self, runtime: Runtime) -> Image:
        layer = top_layer(runtime)
        with _as_build_error(f"The image of runtime {runtime.name!r}"):
            self.ensure(layer)
            if details := inspect_image(self._api, layer.tag):
                return parse_image(layer.tag, details)
            raise StepFailed([f"{layer.tag} was removed as soon as it was built"])

    def ensure(self, layer: Layer) -> None:
        if self._is_ready(layer):
            return
        # Locks are always taken from the top layer down, so two builds cannot deadlock.
        with build_lock(layer.tag, lambda: self._progress("Waiting for another build")):
            if not self._is_ready(layer):
                self._build(layer)
                self._built.add(layer.tag)

    def _is_ready(self, layer: Layer) -> bool:
        if self._refresh:
            return layer.tag in self._built
        return inspect_image(self._api, layer.tag) is not None

    def _build(self, layer: Layer) -> None:
        labels = {}
        if isinstance(layer.parent, Layer):
            self.ensure(layer.parent)
            parent = layer.parent.tag
        else:
            if layer.parent not in self._origins:
                self._origins[layer.parent] = obtain_origin(
                    self._api, layer.parent, refresh=self._refresh, progress=self._progress
                )
            parent, current_at = self._origins[layer.parent]
            labels[INSTALLED_LABEL] = current_at.isoformat()  # Later layers inherit it.

        def output(line: str) -> None:
            if _PROGRESS_LINE.match(line):
                self._progress(f"{layer.name}: {shorten(line.partition(' (')[0], 70)}")

        self._progress(_ACTIVITIES.get(layer.name, f"Building Dockerfile.{layer.name}"))
        build_layer(self._api, layer, parent, labels, output)


def remove_replaced_images(api: docker.APIClient) -> None:
    """Remove what earlier refreshes untagged. Workers may still use what this one replaces."""
    with suppress(APIError):  # Another prune is running.
        api.prune_images({"dangling": True, "label": LAYER_LABEL})  # type: ignore[no-untyped-call]


@contextmanager
def build_lock(tag: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold the lock of one layer. The kernel releases it if this process dies.

    It does not exclude other users or hosts. They repeat the work, which is harmless.
    """
    name = tag.replace("/", "-").replace(":", "-")
    path = Path(tempfile.gettempdir(), f"{name}-{os.getuid()}.lock")
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink == 0:
                continue  # The last holder deleted it, so it no longer excludes anyone.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
