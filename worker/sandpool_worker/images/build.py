"""Builds whichever layers of a runtime's image are missing, or all of them afresh."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import docker
from docker.errors import APIError

from sandpool.errors import BuildError
from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import reaching_docker
from sandpool_worker.images.container import build_layer
from sandpool_worker.images.failures import StepFailed, explain_failure, shorten
from sandpool_worker.images.image import Image, find_image, inspect
from sandpool_worker.images.layer import INSTALLED_LABEL, LAYER_LABEL, Layer, Origin, Progress
from sandpool_worker.images.lock import building
from sandpool_worker.images.origin import Obtained, obtain
from sandpool_worker.images.recipe import top_layer

_ACTIVITIES = {
    "packages": "Installing the runtime's packages",
    "adapted": "Adding the sandbox user",
    "runtime": "Adding the supervisor",
}
_WORTH_SHOWING = re.compile(r"Fetched |\d+ upgraded|Collecting |Installing collected")


def build_image(
    api: docker.APIClient, runtime: Runtime, *, refresh: bool = False, progress: Progress
) -> Image:
    """The runtime's image, built if it is missing. See `build_images`."""
    return build_images(api, [runtime], refresh=refresh, progress=progress)[runtime.name]


def build_images(
    api: docker.APIClient, runtimes: Iterable[Runtime], *, refresh: bool = False, progress: Progress
) -> dict[str, Image]:
    """Each runtime's image by its name, built if it is missing.

    `refresh` rebuilds every layer with current packages, a shared one only once, under the same
    tags. A runtime keeps its old image until the new one is complete.
    Raises `BuildError` or `DockerUnavailable`.
    """
    builder = _Builder(api, refresh, progress)
    with reaching_docker():
        if refresh:
            remove_replaced_images(api)
        return {runtime.name: builder.image(runtime) for runtime in runtimes}


def ensure_layer(api: docker.APIClient, layer: Layer, *, progress: Progress) -> None:
    """Build a layer that belongs to no runtime, unless it exists. Raises as `build_images` does."""
    with reaching_docker(), _explained(f"The image {layer.tag}"):
        _Builder(api, False, progress).ensure(layer)


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    try:
        yield
        return
    except StepFailed as failure:
        log: Sequence[str] = failure.log
    except APIError as error:
        log = [str(error.explanation or error)]
    except OSError as error:
        if error.filename is None:  # Not one of our files, so the daemon's connection.
            raise
        log = [str(error)]
    raise BuildError(f"{subject} could not be built:\n{explain_failure(log)}") from None


class _Builder:
    def __init__(self, api: docker.APIClient, refresh: bool, progress: Progress) -> None:
        self._api = api
        self._refresh = refresh
        self._progress = progress
        self._built: set[str] = set()
        self._origins: dict[Origin, Obtained] = {}

    def image(self, runtime: Runtime) -> Image:
        layer = top_layer(runtime)
        with _explained(f"The image of runtime {runtime.name!r}"):
            self.ensure(layer)
            if image := find_image(self._api, runtime):
                return image
            raise StepFailed([f"{layer.tag} was removed as soon as it was built"])

    def ensure(self, layer: Layer) -> None:
        if self._is_ready(layer):
            return
        # Locks are always taken from the top layer down, so two builds cannot deadlock.
        with building(layer.tag, lambda: self._progress("Waiting for another build")):
            if not self._is_ready(layer):
                self._build(layer)
                self._built.add(layer.tag)

    def _is_ready(self, layer: Layer) -> bool:
        if self._refresh:
            return layer.tag in self._built
        return inspect(self._api, layer.tag) is not None

    def _build(self, layer: Layer) -> None:
        labels = {}
        if isinstance(layer.parent, Layer):
            self.ensure(layer.parent)
            parent = layer.parent.tag
        else:
            origin = self._obtain(layer.parent)
            parent = origin.name
            labels[INSTALLED_LABEL] = origin.current_at.isoformat()  # Later layers inherit it.

        def output(line: str) -> None:
            if _WORTH_SHOWING.match(line):
                self._progress(f"{layer.name}: {shorten(line.partition(' (')[0], 70)}")

        self._progress(_ACTIVITIES.get(layer.name, f"Building Dockerfile.{layer.name}"))
        build_layer(self._api, layer, parent, labels, output)

    def _obtain(self, origin: Origin) -> Obtained:
        if origin not in self._origins:
            self._origins[origin] = obtain(
                self._api, origin, refresh=self._refresh, progress=self._progress
            )
        return self._origins[origin]


def remove_replaced_images(api: docker.APIClient) -> None:
    """Remove what earlier refreshes left without a tag.

    Not what this one replaces: workers go on starting containers from that until they next look.
    """
    with suppress(APIError):  # Another prune is running.
        api.prune_images({"dangling": True, "label": LAYER_LABEL})  # type: ignore[no-untyped-call]
