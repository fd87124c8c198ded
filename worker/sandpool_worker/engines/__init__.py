"""The engines, and the one place that chooses among them."""

from collections.abc import Iterator

from sandpool.errors import EngineUnavailable
from sandpool.settings import Settings
from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.engines.fallback import OciWithDockerFallback
from sandpool_worker.engines.oci.checks import offer
from sandpool_worker.engines.oci.engine import OciEngine
from sandpool_worker.sandbox.engine import Engine, Finding

_NAMES = {"docker": DockerEngine.name, "oci": OciEngine.name, "kubernetes": "Kubernetes"}


def engine_name(settings: Settings) -> str:
    """What messages call the engine in use, even if it cannot be reached."""
    return _NAMES[settings.engine]


def connect_engine(settings: Settings, *, prefetch: bool = False) -> Engine:
    """The engine in use. Raises a `SandpoolError` if it cannot run sandboxes safely here.

    With `prefetch`, it gets each image ready without waiting for a job that needs it.
    """
    if settings.engine == "oci":
        return OciWithDockerFallback(OciEngine(settings, prefetch=prefetch))
    if settings.engine == "kubernetes":
        return _connect_kubernetes(settings)
    return DockerEngine()


def suggest_engines(settings: Settings) -> Iterator[Finding]:
    """A row for `sandpool doctor`, if this host could use a faster engine."""
    if settings.engine == "docker":
        yield from offer(settings)


def _connect_kubernetes(settings: Settings) -> Engine:
    try:
        from sandpool_worker.engines.kubernetes.engine import KubernetesEngine
    except ModuleNotFoundError as error:
        raise EngineUnavailable(
            f"The Kubernetes engine needs the package {error.name}; install it with "
            "`pip install 'sandpool[kubernetes]'`."
        ) from None
    return KubernetesEngine(settings)
