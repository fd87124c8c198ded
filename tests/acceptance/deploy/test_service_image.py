"""The service image by itself."""

import json
import os
import re
import secrets
import subprocess
import uuid

import pytest

from sandpool_worker.images.host import HOST_DIR
from tests.support.deployed_api import Api
from tests.support.fleet import await_no_containers_after_a_kill
from tests.support.tools import CHECKOUT, LONGEST_DRAIN_S, attempt, run
from tests.support.waiting import eventually, free_port


@pytest.fixture
def name(docker_api):
    """For a container, its volume and its namespace."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    print(attempt("docker", "logs", name).stderr)
    attempt("docker", "rm", "--force", name)
    attempt("docker", "volume", "rm", name)
    await_no_containers_after_a_kill(name)


def command_of_the_manual(name, port, image):
    page = (CHECKOUT / "docs/how-to/deploy.md").read_text()
    [command] = re.findall(r"(?m)^docker run (?:.*\\\n)+.*$", page)
    own = {
        "--name sandpool ": f"--name {name} ",
        "-v sandpool:": f"-v {name}:",
        "127.0.0.1:8000:": f"127.0.0.1:{port}:",
    }
    for theirs, ours in own.items():
        assert theirs in command
        command = command.replace(theirs, ours)
    return f"{command.removesuffix(' sandpool')} -e SANDPOOL_NAMESPACE={name} {image}"


def test_one_docker_run_serves_jobs_drains_and_keeps_them(service_image, name, docker_api):
    port, key = free_port(), secrets.token_hex(24)
    command = command_of_the_manual(name, port, service_image)
    api = Api(port, key, name)
    run("sh", "-c", command, env=os.environ | {"SANDPOOL_API_KEYS": key})
    eventually(api.is_ready, 90)
    running = api.submit(held=True)
    api.await_running(running)

    stop = subprocess.Popen(["docker", "stop", name])
    eventually(lambda: "Draining 1 running" in attempt("docker", "logs", name).stderr)
    api.release_until(lambda: stop.poll() == 0)
    stopped = docker_api.inspect_container(name)
    run("docker", "rm", name)
    run("sh", "-c", command, env=os.environ | {"SANDPOOL_API_KEYS": key})
    eventually(api.is_ready, 90)

    assert stopped["State"]["ExitCode"] == 0
    assert stopped["Config"]["StopTimeout"] >= LONGEST_DRAIN_S
    assert api.finish(running, api.submit()) == [1, 1]


def test_it_does_not_serve_without_a_key(service_image):
    done = attempt("docker", "run", "--rm", "--network=none", service_image)

    assert done.returncode == 1
    assert "set SANDPOOL_API_KEYS" in done.stderr


def test_it_has_the_s3_extra_and_nothing_of_the_host_that_built_it(service_image):
    code = (
        "import json, os, obstore; "
        f"print(json.dumps([os.getuid(), os.path.exists({HOST_DIR!r}), list(os.environ)]))"
    )

    uid, has_host_files, names = json.loads(
        run("docker", "run", "--rm", "--entrypoint=python", service_image, "-c", code)
    )

    assert (uid, has_host_files) == (10001, False)
    assert [name for name in names if re.search("PIP_|SSL_|_CA_|APT_", name)] == []


def test_the_probe_fails_where_nothing_answers(service_image):
    probe = ("--entrypoint=sandpool-probe", service_image, 8000, "/ready")

    done = attempt("docker", "run", "--rm", "--network=none", *probe)

    assert done.returncode == 1
    assert "Port 8000 does not answer" in done.stderr
