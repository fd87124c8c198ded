"""The engines, and the one place that chooses among them."""

from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.sandbox.engine import Engine

ENGINES: dict[str, type[Engine]] = {"docker": DockerEngine}
DEFAULT_ENGINE = "docker"


def engine_class() -> type[Engine]:
    """The engine to use. Calling the class connects to it."""
    return ENGINES[DEFAULT_ENGINE]
