"""Builds one layer: runs its instructions in a container, and commits that.

The host's settings, such as an index's password, arrive as each command's environment and as files
that are deleted before the commit. With the daemon's own builder they would stay in a layer or in
the image's history, since its plain API does not offer BuildKit.
"""

import io
import tarfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import docker
from docker.errors import APIError

from sandpool_worker.docker_daemon import DOCKER_ERRORS, hang_up, post
from sandpool_worker.images.failures import KEPT_LINES, StepFailed
from sandpool_worker.images.host import HOST_DIR, HostSettings, host_settings
from sandpool_worker.images.layer import LAYER_LABEL, Copy, Env, Layer, Probe, Progress, Run

_BUILD_ENV = {"HOME": "/root", "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8"}


def build_layer(
    api: docker.APIClient, layer: Layer, parent: str, labels: dict[str, str], output: Progress
) -> None:
    """Build `layer` on the image `parent` and tag it. Raises `StepFailed`."""
    host = host_settings() if layer.installs else HostSettings()
    steps = layer.steps
    if host.files:
        steps = (Copy(tuple(host.files.items())), *steps, Run(("rm", "-rf", HOST_DIR)))
    image_env: dict[str, str] = {}
    with idle_container(api, parent, layer.name, installs=layer.installs) as container:
        for step in steps:
            env = image_env | _BUILD_ENV | host.env
            match step:
                case Copy(files):
                    api.put_archive(container, "/", _archive(files))
                case Env(name, value):
                    image_env[name] = value
                case Probe(label, argv):
                    exit_code, _ = _execute(api, container, argv, env, output)
                    labels = labels | {label: "true" if exit_code == 0 else "false"}
                case Run(argv):
                    exit_code, log = _execute(api, container, argv, env, output)
                    if exit_code != 0:
                        raise StepFailed(log or [f"{argv[0]} ended with status {exit_code}"])
        # Docker adds the parent's other variables, labels and volumes.
        variables = [f"{name}={value}" for name, value in image_env.items()]
        config = {"Env": variables, "Labels": labels, "Entrypoint": [], "Cmd": ["python3"]}
        repository, _, version = layer.tag.partition(":")
        query = {"container": container, "repo": repository, "tag": version, "pause": "0"}
        # `APIClient.commit` would give up on a large layer after the client's timeout.
        post(api, "commit", params=query, json=config, timeout=None)


def _execute(
    api: docker.APIClient,
    container: str,
    argv: Iterable[str],
    env: dict[str, str],
    output: Progress,
) -> tuple[int, list[str]]:
    """Run a command, and return its exit code and its last lines."""
    process = api.exec_create(container, list(argv), environment=env, workdir="/")["Id"]
    log: deque[str] = deque(maxlen=KEPT_LINES)
    with closing(api.exec_start(process, stream=True)) as chunks:
        for line in _lines(chunks):
            log.append(line)
            output(line)
    while (state := api.exec_inspect(process))["Running"]:
        time.sleep(0.02)
    return state["ExitCode"], list(log)


@contextmanager
def idle_container(
    api: docker.APIClient, image: str, purpose: str, *, installs: bool = False
) -> Iterator[str]:
    """A container that exits when its stdin closes, so that it cannot outlive this process.

    One that `installs` packages has a network, and its image may lack Python.
    """
    waiter = ["sh", "-c", "read _"] if installs else ["python3", "-c", "input()"]
    network = _host_network(api) if installs else "none"
    container_id = api.create_container(
        image,
        entrypoint=waiter[:1],
        command=waiter[1:],
        user="0:0",
        stdin_open=True,
        labels={LAYER_LABEL: purpose},
        healthcheck={"test": ["NONE"]},
        network_disabled=not installs,
        # These would become part of the image.
        use_config_proxy=False,
        host_config=api.create_host_config(auto_remove=True, network_mode=network),
    )["Id"]
    with ExitStack() as cleanup:
        cleanup.callback(_remove, api, container_id)
        cleanup.callback(hang_up, api.attach_socket(container_id, {"stdin": 1, "stream": 1}))
        api.start(container_id)
        yield container_id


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
