"""Obtains the image under all layers: pulls it, or without a registry makes one with mmdebstrap."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from datetime import UTC, datetime

import docker
from docker.errors import DockerException

from sandpool.errors import BuildError
from sandpool_worker.docker_daemon import inspect_image
from sandpool_worker.images.apt_sources import AptSource, debian_sources
from sandpool_worker.images.failures import KEPT_LINES, StepFailed, shorten
from sandpool_worker.images.host import proxy_variables
from sandpool_worker.images.layer import LAYER_LABEL, Origin, Progress

DEBIAN_RELEASE = "trixie"
"""The release under every shipped image, whether it is pulled or bootstrapped."""

_PREVIOUS_RELEASE = "bookworm"
_RELEASE_UNAVAILABLE = re.compile(r"does not have a Release file|NO_PUBKEY|is not signed")
_MMDEBSTRAP_OPTIONS = (
    "--variant=apt",
    "--include=ca-certificates",
    # As in Debian's slim images. These also hold for everything that is installed later.
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-include=/usr/share/man/man[1-9]",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=force-unsafe-io",
    '--aptopt=Acquire::Languages "none"',
    # mmdebstrap copies these from the host, and a mirror's address may hold a password.
    '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
    "--customize-hook=sed -i -E 's#://[^/ ]*@#://#' \"$1/etc/apt/sources.list\"",
)
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def obtain_origin(
    api: docker.APIClient, origin: Origin, *, refresh: bool, progress: Progress
) -> tuple[str, datetime]:
    """A local image's name, and when it was last current. Raises `BuildError` or `StepFailed`."""
    local = inspect_image(api, origin.name)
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
    where = "this host's apt sources" if sources else "Debian's own mirrors"
    progress(
        f"No registry serves {origin.name}, so the base is Debian {DEBIAN_RELEASE} from {where}"
    )
    if sources and not sources[-1].suite.endswith("-security"):
        progress("These sources lack Debian's security archive, so the base lacks its updates")

    def bootstrap(release: str) -> str:
        tag = f"sandpool/debian:{release}"
        if refresh or inspect_image(api, tag) is None:
            if not shutil.which("mmdebstrap"):
                raise BuildError(
                    f"{problem} To make a base without a registry, run "
                    "`sudo apt-get install mmdebstrap debian-archive-keyring` and build again."
                )
            _import_debian(api, release, [each.of(release) for each in sources], progress)
        return tag

    try:
        return bootstrap(DEBIAN_RELEASE)
    except StepFailed as failure:
        other = sources[0].suite if sources else _PREVIOUS_RELEASE
        if other == DEBIAN_RELEASE or not _RELEASE_UNAVAILABLE.search("\n".join(failure.log)):
            raise
    progress(
        f"The mirror lacks Debian {DEBIAN_RELEASE}, or this host lacks its key, so the base is "
        f"Debian {other}, whose compilers have other versions than those listed"
    )
    return bootstrap(other)


def _import_debian(
    api: docker.APIClient, release: str, sources: list[AptSource], progress: Progress
) -> None:
    with tempfile.TemporaryDirectory(prefix="sandpool-base-") as folder:
        archive = f"{folder}/root.tar"
        _mmdebstrap(release, sources, archive, progress)
        changes = [f"ENV PATH={_PATH}", f"LABEL {LAYER_LABEL}=debian"]
        reply = api.import_image_from_file(archive, "sandpool/debian", release, changes=changes)
    if '"error' in reply:
        raise StepFailed(reply.splitlines())


def _mmdebstrap(suite: str, sources: list[AptSource], archive: str, progress: Progress) -> None:
    """Install Debian from `sources`, or else from mmdebstrap's default mirrors."""
    # Sources go in on standard input, where the process list cannot show a password.
    command = ["mmdebstrap", *_MMDEBSTRAP_OPTIONS, suite, archive]
    log: deque[str] = deque(maxlen=KEPT_LINES)
    with tempfile.TemporaryFile("w+") as listing:
        listing.writelines(f"deb {each.uri} {each.suite} main\n" for each in sources)
        listing.seek(0)
        with subprocess.Popen(
            [*command, "-"] if sources else command,
            stdin=listing if sources else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | proxy_variables(),
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    log.append(line.rstrip())
                    if line.rstrip().endswith("..."):  # The start of a stage.
                        progress(f"debian: {shorten(line.removeprefix('I: '), 70)}")
            except BaseException:
                # It unmounts and deletes its folder when asked to stop, but not when killed.
                process.terminate()
                process.communicate()
                raise
    if process.returncode != 0:
        raise StepFailed(list(log))
