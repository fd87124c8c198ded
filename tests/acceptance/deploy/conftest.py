"""Images built from this checkout and Debian's packages, so that no test needs a registry."""

import hashlib
import sys

import pytest

from deploy.image.build import packages_layer
from sandpool_worker.images.build import build_lock, ensure_layer
from sandpool_worker.images.layer import Layer, Run
from tests.support.compose_project import Project
from tests.support.tools import CHECKOUT, DEPLOY, run


@pytest.fixture(scope="session")
def service_image(base_images):
    """deploy/Dockerfile. It is kept, so that Docker's cache spares the next run."""
    tag = f"sandpool-test-service:{hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:12]}"
    with build_lock(tag, lambda: None):
        run(sys.executable, DEPLOY / "image/build.py", tag)
    return tag


@pytest.fixture(scope="session")
def redis_image(docker_api):
    """Debian's Redis, with the user and the folder that the public image has."""
    folder = Run(("install", "-d", "-o", "redis", "-g", "redis", "/data"))
    layer = Layer("test-redis", packages_layer(), (folder,), installs=False)
    ensure_layer(docker_api, layer, progress=print)
    return layer.tag


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
