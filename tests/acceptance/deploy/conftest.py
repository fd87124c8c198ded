"""Images built from this checkout and Debian's packages, so that no test needs a registry."""

import pytest

from deploy.image.build import packages_layer
from sandpool_worker.images.build import ensure_layer
from sandpool_worker.images.layer import Layer, Run
from tests.support.compose_project import Project
from tests.support.service_image import build_service_image


@pytest.fixture(scope="session")
def service_image(base_images):
    return build_service_image()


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
