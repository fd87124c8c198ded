"""Makes a minimal Debian image with mmdebstrap, for hosts that reach no image registry."""

import os
import subprocess
import tempfile
from collections import deque
from pathlib import Path

import docker

from sandpool_worker.images.apt_sources import AptSource
from sandpool_worker.images.failures import StepFailed
from sandpool_worker.images.host import proxy_variables
from sandpool_worker.images.layer import LAYER_LABEL, Progress

_DEFAULT_SUITE = "bookworm"
_OPTIONS = (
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


def suite_of(sources: list[AptSource]) -> str:
    """The Debian release to install: the host's, or a default if the host is not Debian."""
    return sources[0].suite if sources else _DEFAULT_SUITE


def bootstrap(api: docker.APIClient, sources: list[AptSource], tag: str, output: Progress) -> None:
    """Install Debian from `sources`, or from mmdebstrap's default mirrors. Raises `StepFailed`."""
    with tempfile.TemporaryDirectory(prefix="sandpool-base-") as folder:
        archive = Path(folder, "root.tar")
        _mmdebstrap(sources, archive, output)
        repository, _, version = tag.partition(":")
        changes = [f"ENV PATH={_PATH}", f"LABEL {LAYER_LABEL}=debian"]
        reply = api.import_image_from_file(str(archive), repository, version, changes=changes)
    if '"error' in reply:
        raise StepFailed(reply.splitlines())


def _mmdebstrap(sources: list[AptSource], archive: Path, output: Progress) -> None:
    # Sources go in on standard input, where the process list cannot show a password.
    command = ["mmdebstrap", *_OPTIONS, suite_of(sources), str(archive)]
    log: deque[str] = deque(maxlen=50)
    with tempfile.TemporaryFile("w+") as listing:
        listing.writelines(f"deb {uri} {suite} main\n" for uri, suite in sources)
        listing.seek(0)
        with subprocess.Popen(
            [*command, "-"] if sources else command,
            stdin=listing if sources else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **proxy_variables(os.environ)},
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    log.append(line.rstrip())
                    if line.rstrip().endswith("..."):  # The start of a stage.
                        output(line.removeprefix("I: "))
            except BaseException:
                # It unmounts and deletes its folder when asked to stop, but not when killed.
                process.terminate()
                process.communicate()
                raise
    if process.returncode != 0:
        raise StepFailed(list(log))
