"""Builds one layer: runs its instructions in a container, and commits that.

The host's settings arrive as the environment of each command and as files that are deleted before
the commit, so neither the image nor its history ever holds them.
"""

import io
import tarfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError

from sandpool_worker.docker_daemon import DOCKER_ERRORS, hang_up
from sandpool_worker.images.failures import StepFailed
from sandpool_worker.images.host import HOST_DIR, HostSettings, host_settings
from sandpool_worker.images.layer import (
    LAYER_LABEL,
    Copy,
    Env,
    Instruction,
    Layer,
    Probe,
    Progress,
    Run,
)

_KEPT_LINES = 200
_BUILD_ENV = {"HOME": "/root", "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8"}


def build_layer(
    api: docker.APIClient, layer: Layer, parent: str, labels: dict[str, str], output: Progress
) -> None:
    """Build `layer` on the image `parent` and tag it. Raises `StepFailed`."""
    host = host_settings() if layer.installs else HostSettings()
    with _idle_container(api, layer, parent) as container_id:
        build = _Build(api, container_id, {**_BUILD_ENV, **host.env}, output)
        if host.files:
            build.apply(Copy(tuple(host.files.items())))
        for step in layer.steps:
            build.apply(step)
        if host.files:
            build.apply(Run(("rm", "-rf", HOST_DIR)))
        build.commit(layer.tag, labels)


class _Build:
    """Applies instructions to a running container."""

    def __init__(
        self, api: docker.APIClient, container_id: str, env: dict[str, str], output: Progress
    ) -> None:
        self._api = api
        self._id = container_id
        self._build_env = env
        self._output = output
        self._image_env: dict[str, str] = {}
        self._labels: dict[str, str] = {}

    def apply(self, step: Instruction) -> None:
        match step:
            case Copy(files):
                self._api.put_archive(self._id, "/", _archive(files))
            case Env(name, value):
                self._image_env[name] = value
            case Probe(label, argv):
                exit_code, _ = self._execute(argv)
                self._labels[label] = "true" if exit_code == 0 else "false"
            case Run(argv):
                exit_code, log = self._execute(argv)
                if exit_code != 0:
                    raise StepFailed(log or [f"{argv[0]} ended with status {exit_code}"])

    def commit(self, tag: str, labels: dict[str, str]) -> None:
        # Docker adds the parent's other variables, labels and volumes.
        config: dict[str, Any] = {
            "Env": [f"{name}={value}" for name, value in self._image_env.items()],
            "Labels": {**self._labels, **labels},
            "Entrypoint": [],
            "Cmd": ["python3"],
        }
        repository, _, version = tag.partition(":")
        # `APIClient.commit` would give up on a large layer after the client's timeout.
        response = self._api.post(
            f"{self._api.base_url}/v{self._api.api_version}/commit",
            params={"container": self._id, "repo": repository, "tag": version, "pause": "0"},
            json=config,
            timeout=None,
        )
        if not response.ok:
            raise StepFailed(response.text.splitlines())

    def _execute(self, argv: tuple[str, ...]) -> tuple[int, list[str]]:
        env = {**self._image_env, **self._build_env}
        process = self._api.exec_create(self._id, list(argv), environment=env, workdir="/")["Id"]
        log: deque[str] = deque(maxlen=_KEPT_LINES)
        with closing(self._api.exec_start(process, stream=True)) as chunks:
            for line in _lines(chunks):
                log.append(line)
                self._output(line)
        while (state := self._api.exec_inspect(process))["Running"]:
            time.sleep(0.02)
        return state["ExitCode"], list(log)


@contextmanager
def _idle_container(api: docker.APIClient, layer: Layer, parent: str) -> Iterator[str]:
    """A container that exits when its stdin closes, so that it cannot outlive this process."""
    waiter = ["sh", "-c", "read _"] if layer.installs else ["python3", "-c", "input()"]
    network = _host_network(api) if layer.installs else "none"
    container_id = api.create_container(
        parent,
        entrypoint=waiter[:1],
        command=waiter[1:],
        user="0:0",
        stdin_open=True,
        labels={LAYER_LABEL: layer.name},
        healthcheck={"test": ["NONE"]},
        network_disabled=not layer.installs,
        # These would become part of the image.
        use_config_proxy=False,
        host_config=api.create_host_config(auto_remove=True, network_mode=network),
    )["Id"]
    try:
        stream = api.attach_socket(container_id, params={"stdin": 1, "stream": 1})
        try:
            api.start(container_id)
            yield container_id
        finally:
            hang_up(stream)
    finally:
        _remove(api, container_id)


def _host_network(api: docker.APIClient) -> str:
    """The host's network reaches a proxy on its loopback, and works without Docker's bridge."""
    remaps_users = "name=userns" in (api.info().get("SecurityOptions") or ())
    return "default" if remaps_users else "host"  # Such a daemon refuses "host".


def _remove(api: docker.APIClient, container_id: str) -> None:
    with suppress(*DOCKER_ERRORS):
        try:
            api.remove_container(container_id, force=True, v=True)
        except APIError as error:
            if error.status_code == 409:  # The daemon is removing it already.
                api.wait(container_id, condition="removed", timeout=60)


def _archive(files: Iterable[tuple[str, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files:
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode, entry.mtime = len(content), 0o644, int(time.time())
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *complete, rest = (rest + chunk).replace(b"\r", b"\n").split(b"\n")
        yield from (line.decode(errors="replace") for line in complete if line.strip())
    if rest.strip():
        yield rest.decode(errors="replace")
