"""Builds the service image where `docker build` alone cannot.

That is on a host with no registry, or with a private package index or certificate authority. The
packages are installed as those of the sandbox images are, with the host's settings and without
keeping them. deploy/Dockerfile then starts from the result, and finds nothing left to fetch.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from sandpool.errors import SandpoolError
from sandpool_worker.docker_daemon import connect
from sandpool_worker.images.build import ensure_layer
from sandpool_worker.images.layer import Copy, Layer, Run
from sandpool_worker.images.recipe import base_layer

CHECKOUT = Path(__file__).resolve().parents[2]


def packages_layer() -> Layer:
    """The first two steps of deploy/Dockerfile."""
    paths = [CHECKOUT / n for n in ("pyproject.toml", "constraints.txt", "deploy/image/install.sh")]
    files = tuple((f"/tmp/install/{path.name}", path.read_bytes()) for path in paths)
    steps = (Copy(files), Run(("sh", "/tmp/install/install.sh")))
    return Layer("service-packages", base_layer(), steps, installs=True)


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tag", nargs="?", default="sandpool", help="sandpool by default")
    tag = parser.parse_args().tag
    packages = packages_layer()
    try:
        with connect() as api:
            ensure_layer(api, packages, progress=lambda line: print(line, file=sys.stderr))
    except SandpoolError as error:
        return str(error)
    options = ["--network=none", f"--build-arg=BASE={packages.tag}", f"--tag={tag}"]
    return subprocess.call(
        ["docker", "build", "-f", "deploy/Dockerfile", *options, "."], cwd=CHECKOUT
    )


if __name__ == "__main__":
    sys.exit(main())
