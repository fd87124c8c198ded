"""Pushes and pulls images with the operator's registry, so that only one host has to build.

All go to one repository. The tag is the recipe's hash and the daemon's architecture, so a host can
only ever ask for the image that it would have built. Logins are those of `docker login`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError, DockerException

from sandpool.errors import BuildError, ConfigError
from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import as_unavailable, inspect_image
from sandpool_worker.images.build import build_lock, parse_image, remove_replaced_images
from sandpool_worker.images.failures import shorten
from sandpool_worker.images.layer import LAYER_LABEL, Layer, Progress
from sandpool_worker.images.recipe import top_layer
from sandpool_worker.sandbox.engine import Image

# Docker takes a first part with no dot and no port for an account on its public registry.
_HOST = r"(?=[^/]*[.:]|localhost/)([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?"
_REPOSITORY = re.compile(rf"{_HOST}(/[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*)+", re.ASCII)

# The first match wins.
_REMEDIES = {
    r"no space left": "Free some disk space (see `docker system df`).",
    r"x509|HTTP response to HTTPS": (
        "Serve the registry over TLS, and give the Docker daemon its certificate authority in "
        "/etc/docker/certs.d/{host}/ca.crt."
    ),
    r"unauthorized|denied|auth\w* (credentials|required|failed)|credentials? store": (
        "Check the repository's name, and run `docker login {host}` as this user."
    ),
    r"manifest unknown|not found|name unknown": (
        "Run `sandpool build {runtime} --push {repository}` on a host with the same architecture, "
        "release of sandpool and SANDPOOL_RUNTIMES file."
    ),
    r"": "Check that the Docker daemon can reach {host}.",
}


@dataclass(frozen=True)
class Repository:
    """A repository's full name. Raises `ConfigError` for anything else."""

    name: str

    def __post_init__(self) -> None:
        # The name is not repeated, since a wrong one may hold a password.
        if not _REPOSITORY.fullmatch(self.name):
            raise ConfigError(
                "A repository is a registry's host and a lower-case path, with no scheme, login "
                "or tag, such as registry.example.com/sandpool/runtimes."
            )

    @property
    def host(self) -> str:
        return self.name.partition("/")[0]


def push_images(
    api: docker.APIClient, images: Mapping[str, Image], target: Repository, *, progress: Progress
) -> dict[str, str]:
    """Push each runtime's image, and return its name there. Raises `BuildError`."""
    references: dict[str, str] = {}
    with as_unavailable():
        for runtime, image in images.items():
            reference = _reference(api, target, image.tag)
            if reference not in references.values():
                progress(f"Pushing {reference}")
                with _transfer(api, "pushed", runtime, target, reference):
                    _tag(api, image.id, reference)
                    _raise_on_error(api.push(reference, stream=True, decode=True))
            references[runtime] = reference
    return references


def pull_images(
    api: docker.APIClient,
    runtimes: Iterable[Runtime],
    source: Repository,
    *,
    refresh: bool = False,
    progress: Progress,
) -> dict[str, Image]:
    """Each runtime's image by its name, pulled if it is missing or with `refresh`.

    Nothing is built: an image that the registry lacks is a `BuildError`.
    """
    images: dict[str, Image] = {}
    with as_unavailable():
        if refresh:
            remove_replaced_images(api)
        for runtime in runtimes:
            layer = top_layer(runtime)
            details = inspect_image(api, layer.tag)
            image = parse_image(layer.tag, details) if details else None
            if image is None or (refresh and image not in images.values()):
                image = _pull(api, runtime.name, layer, source, progress)
            images[runtime.name] = image
    return images


def _pull(
    api: docker.APIClient, runtime: str, layer: Layer, source: Repository, progress: Progress
) -> Image:
    reference = _reference(api, source, layer.tag)
    progress(f"Pulling {reference}")
    with _transfer(api, "pulled", runtime, source, reference):
        _raise_on_error(api.pull(reference, stream=True, decode=True))
        details = inspect_image(api, reference)
        if not details or (details["Config"].get("Labels") or {}).get(LAYER_LABEL) != layer.name:
            raise BuildError(
                f"{reference} is not an image that sandpool built; replace it with "
                f"`sandpool build {runtime} --push {source.name}`."
            )
        _tag(api, details["Id"], layer.tag)
    return parse_image(layer.tag, details)


def _reference(api: docker.APIClient, repository: Repository, tag: str) -> str:
    return f"{repository.name}:{tag.partition(':')[2]}-{api.version()['Arch']}"


def _tag(api: docker.APIClient, image_id: str, name: str) -> None:
    repository, _, version = name.rpartition(":")
    api.tag(image_id, repository, version, force=True)


def _raise_on_error(events: Iterable[dict[str, Any]]) -> None:
    """Once a transfer has begun, the daemon reports a failure as one of its events."""
    for event in events:
        if failure := event.get("errorDetail", {}).get("message") or event.get("error"):
            raise DockerException(failure)


@contextmanager
def _transfer(
    api: docker.APIClient, verb: str, runtime: str, repository: Repository, reference: str
) -> Iterator[None]:
    """Explain a failed push or pull. Untag `reference` afterwards, or it outlives a refresh."""
    with build_lock(reference.rpartition(":")[2], lambda: None):
        try:
            yield
        except DockerException as error:  # Includes a credential helper that does not work.
            cause = str(getattr(error, "explanation", None) or error)
            remedy = next(text for key, text in _REMEDIES.items() if re.search(key, cause, re.I))
            raise BuildError(
                f"The image of runtime {runtime!r} could not be {verb} as {reference}:\n"
                f"  {shorten(cause, 300)}\n"
                + remedy.format(runtime=runtime, repository=repository.name, host=repository.host)
            ) from None
        finally:
            with suppress(APIError):
                api.remove_image(reference, noprune=True)
