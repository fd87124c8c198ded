"""The engines, and the one place that chooses among them."""

from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.sandbox.engine import Engine

ENGINES: dict[str, type[Engine]] = {"docker": DockerEngine}
DEFAULT_ENGINE = "docker"


def engine_name() -> str:
    """What messages call the engine in use, even if it cannot be reached."""
    return ENGINES[DEFAULT_ENGINE].name


def connect_engine() -> Engine:
    """The engine in use. Raises a `SandpoolError` if it cannot run sandboxes safely here."""
    return ENGINES[DEFAULT_ENGINE]()
