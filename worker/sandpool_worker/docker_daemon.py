"""Connects to the Docker daemon that the `docker` command uses, and fills gaps in docker-py."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env

from sandpool.errors import DockerUnavailable

_DEFAULT_HOST = "unix:///var/run/docker.sock"
_CONNECTIONS = 64

DOCKER_ERRORS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError, OSError)
"""Whatever a call to the daemon can raise."""


def connect(timeout_s: int = 30) -> docker.APIClient:
    """A client of a Docker daemon that answers. Raises `DockerUnavailable`."""
    with as_unavailable():
        endpoint = _endpoint()
        _refuse_ssh(endpoint["base_url"] or "")
        api = docker.APIClient(**endpoint, timeout=timeout_s, max_pool_size=_CONNECTIONS)
        # No proxy applies to a socket, and looking for one doubles the cost of a request.
        api.trust_env = not api.base_url.startswith("http+docker://")
        components = api.version().get("Components") or ()
        if any("podman" in component.get("Name", "").lower() for component in components):
            api.close()
            raise DockerUnavailable(
                f"The daemon at {endpoint['base_url']} is Podman, which cannot run sandpool's "
                "sandboxes; install Docker Engine, and choose it with DOCKER_HOST or "
                "`docker context use`."
            )
    return api


def post(api: docker.APIClient, path: str, **options: Any) -> None:
    """Send a request that docker-py's own methods cannot make. Raises `APIError`."""
    reply = api.post(f"{api.base_url}/v{api.api_version}/{path}", **options)
    if not reply.ok:
        raise APIError(path, reply, explanation=reply.text)


def inspect_image(api: docker.APIClient, name: str) -> dict[str, Any] | None:
    try:
        return dict(api.inspect_image(name))  # type: ignore[no-untyped-call]
    except NotFound:
        return None


def socket_of(stream: Any) -> socket.socket:
    """The socket of an attach stream. Without TLS, docker-py wraps it in a read-only file."""
    return getattr(stream, "_sock", stream)  # type: ignore[no-any-return]


def hang_up(stream: Any) -> None:
    """Close an attach stream and its response, without which Python 3.13 prints an error."""
    connection = socket_of(stream)
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    with suppress(OSError):
        stream._response.close()
        connection.close()


@contextmanager
def as_unavailable() -> Iterator[None]:
    """Raise `DockerUnavailable` if the daemon cannot be reached. Its `APIError`s pass through."""
    try:
        yield
    except APIError:
        raise
    except DOCKER_ERRORS as error:
        raise DockerUnavailable(_why_unreachable(error)) from error


def _endpoint() -> dict[str, Any]:
    """DOCKER_HOST, else DOCKER_CONTEXT, else the current context (Docker Desktop sets one)."""
    if os.environ.get("DOCKER_HOST"):
        return dict(kwargs_from_env())
    name = os.environ.get("DOCKER_CONTEXT") or None
    context = ContextAPI.get_context(name)
    if context is None:
        raise DockerUnavailable(
            "Docker's current context does not exist; choose one with `docker context use`."
        )
    if context.Name == "default":
        return {"base_url": _DEFAULT_HOST}
    return {"base_url": context.Host, "tls": context.TLSConfig or False}


def _refuse_ssh(host: str) -> None:
    """docker-py's SSH transport ignores timeouts, and its attach stream is not a real socket."""
    if not host.strip().lower().startswith("ssh://"):
        return
    source = "DOCKER_HOST" if os.environ.get("DOCKER_HOST") else "The Docker context's host"
    raise DockerUnavailable(
        f"{source} is an ssh:// address, which sandpool cannot use; run sandpool on that machine, "
        "or forward its socket with `ssh -N -L $HOME/docker.sock:/var/run/docker.sock HOST` and "
        "set DOCKER_HOST=unix://$HOME/docker.sock."
    )


def _why_unreachable(error: BaseException) -> str:
    try:
        host = _endpoint()["base_url"]
    except DockerException as wrong:
        return f"Docker's connection settings are wrong ({wrong}); check the DOCKER_* variables."
    # docker-py keeps the original error only as text.
    if "Permission denied" in str(error):
        return (
            f"This user may not use Docker at {host}; join its group with "
            "`sudo usermod -aG docker $USER` and log in again."
        )
    return (
        f"Docker does not answer at {host}; install and start it (`sudo systemctl start docker`, "
        "or open Docker Desktop), or point DOCKER_HOST at it."
    )
