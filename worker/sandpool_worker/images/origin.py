"""Obtains the image at the bottom of a chain: pulled, already present, or bootstrapped."""

import shutil
from datetime import UTC, datetime

import docker
from docker.errors import DockerException

from sandpool.errors import BuildError
from sandpool_worker.images.apt_sources import debian_sources
from sandpool_worker.images.bootstrap import bootstrap, suite_of
from sandpool_worker.images.failures import shorten
from sandpool_worker.images.layer import Origin, Progress
from sandpool_worker.images.lookup import inspect


def obtain_origin(
    api: docker.APIClient, origin: Origin, *, refresh: bool, progress: Progress
) -> tuple[str, datetime]:
    """A local image's name, and when it was last current. Raises `BuildError` or `StepFailed`."""
    local = inspect(api, origin.name)
    if local is None or refresh:
        progress(f"Pulling {origin.name}")
        refusal = _pull(api, origin.name)
        if refusal is None:
            return origin.name, datetime.now(UTC)
        if local is None:
            return _substitute(api, origin, refusal, refresh, progress), datetime.now(UTC)
        progress(f"{origin.name} cannot be pulled, so the local copy is used")
    if origin.replaceable or not local.get("Created"):
        return origin.name, datetime.now(UTC)  # Dockerfile.base upgrades every package.
    return origin.name, datetime.fromisoformat(local["Created"])


def _pull(api: docker.APIClient, name: str) -> str | None:
    """Pull an image. Returns the error, or None on success."""
    try:
        events = api.pull(name, stream=True, decode=True)
        return next((str(event["error"]) for event in events if "error" in event), None)
    except DockerException as error:  # Includes a credential helper that does not work.
        return str(getattr(error, "explanation", None) or error)


def _substitute(
    api: docker.APIClient, origin: Origin, refusal: str, refresh: bool, progress: Progress
) -> str:
    """Bootstrap Debian in place of an image that cannot be pulled, and return its tag."""
    problem = f"The image {origin.name} is not here and cannot be pulled ({shorten(refusal, 200)})."
    if not origin.replaceable:
        raise BuildError(
            f"{problem} Check its name and `docker login`, or bring it here with `docker load`."
        )
    sources = debian_sources()
    suite = suite_of(sources)
    tag = f"sandpool/debian:{suite}"
    where = "this host's apt sources" if sources else "Debian's own mirrors"
    progress(f"No registry serves {origin.name}, so the base is Debian {suite} from {where}")
    if sources and not sources[-1].suite.endswith("-security"):
        progress("These sources lack Debian's security archive, so the base lacks its updates")
    if refresh or inspect(api, tag) is None:
        if not shutil.which("mmdebstrap"):
            raise BuildError(
                f"{problem} To make a base without a registry, run "
                "`sudo apt-get install mmdebstrap debian-archive-keyring` and build again."
            )
        bootstrap(api, sources, tag, lambda line: progress(f"debian: {shorten(line, 70)}"))
    return tag
