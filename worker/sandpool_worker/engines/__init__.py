"""The engines, and the one place that chooses among them."""

from sandpool.settings import Settings
from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.sandbox.engine import Engine

_NAMES = {"docker": DockerEngine.name}


def engine_name(settings: Settings) -> str:
    """What messages call the engine in use, even if it cannot be reached."""
    return _NAMES[settings.engine]


def connect_engine(settings: Settings) -> Engine:
    """The engine in use. Raises a `SandpoolError` if it cannot run sandboxes safely here."""
    return DockerEngine()
