"""The Compose stack, for real."""

import os

import httpx
import pytest

from tests.support.fleet import await_no_containers_after_a_kill
from tests.support.s3_server import Bucket, aws_variables, server_command
from tests.support.tools import run
from tests.support.waiting import eventually, free_port

pytestmark = pytest.mark.timeout(400, func_only=True)


@pytest.fixture
def stack(project, service_image, redis_image):
    project.set(
        SERVICE_IMAGE=service_image, REDIS_IMAGE=redis_image, SANDPOOL_SLOTS=1, SANDPOOL_WARM=0
    )
    yield project
    print(project.attempt("logs").stdout)
    project.attempt("kill")
    project.run("down", "--volumes")
    await_no_containers_after_a_kill(project.name)


def container_of(worker):
    """A worker's name starts with its host's, which is the container's id."""
    return worker.partition("-")[0]


def test_no_job_is_lost_when_one_worker_is_killed_and_another_is_cut_off(stack):
    api, network = stack.api, f"{stack.name}_queue"
    stack.run("up", "--detach", "--wait", "--scale", "worker=3")
    held = [api.submit(held=True) for _ in range(3)]
    killed, cut_off, spared = map(api.await_running, held)
    waiting = [api.submit() for _ in range(3)]

    run("docker", "kill", container_of(killed))
    run("docker", "network", "disconnect", network, container_of(cut_off))
    eventually(lambda: [api.info(job)["status"] for job in held[:2]] == ["queued"] * 2, 60)
    run("docker", "network", "connect", network, container_of(cut_off))

    assert api.finish(*held, *waiting) == [2, 2, 1, 1, 1, 1]
    later = [api.submit(held=True) for _ in range(2)]
    assert set(map(api.await_running, later)) == {cut_off, spared}
    assert api.finish(*later) == [1, 1]


def test_a_stack_asks_for_its_secrets_and_drains_and_keeps_its_jobs_when_taken_down(stack):
    api = stack.api
    stack.run("up", "--detach", "--wait")
    flower = f"http://127.0.0.1:{stack.flower_port}/tasks"
    login = ("sandpool", stack.secrets["SANDPOOL_FLOWER_PASSWORD"])
    with httpx.Client(trust_env=False, timeout=60) as http:
        assert http.get(f"{api.url}/v1/jobs").status_code == 401
        assert http.get(flower).status_code == 401
        assert http.get(flower, auth=login).status_code == 200
    ping = ("exec", "-T", "redis", "env", "-u", "REDISCLI_AUTH", "redis-cli", "ping")
    assert "NOAUTH" in stack.attempt(*ping).stdout
    assert "WARNING" not in stack.run("logs", "worker")  # As of a Redis that could lose jobs.
    running = api.submit(held=True)
    api.await_running(running)
    queued = api.submit()

    down = stack.start("down")
    eventually(lambda: "Draining 1 running" in stack.attempt("logs", "worker").stdout, 60)
    api.release_until(lambda: down.poll() == 0)
    stack.run("up", "--detach", "--wait", "api", "worker")

    assert api.finish(running, queued) == [1, 1]


def test_with_a_bucket_the_files_go_there_and_not_to_the_volume(stack, service_image, tmp_path):
    weed, *flags = server_command(tmp_path, {"-s3.port": 9000}, bind="0.0.0.0")
    bucket = Bucket(port := free_port())
    server = {
        "image": service_image,
        "entrypoint": ["/usr/local/bin/weed", *flags],
        "working_dir": "/srv",
        "user": f"{os.getuid()}:{os.getgid()}",
        "volumes": [f"{weed}:/usr/local/bin/weed:ro", f"{tmp_path}:/srv"],
        "ports": [f"127.0.0.1:{port}:9000"],
        "networks": ["outside"],
    }
    stack.override(s3=server)
    stack.set(SANDPOOL_BLOB_URL="s3://blobs/compose", **aws_variables("http://s3:9000"))
    stack.run("up", "--detach", "s3")
    eventually(bucket.takes_writes, 90)

    stack.run("up", "--detach", "--wait", "api", "worker")

    assert stack.api.finish(stack.api.submit()) == [1]
    assert len(bucket.keys("compose")) == 3  # The marker, the input and the output.
    assert stack.run("exec", "-T", "api", "ls", "/var/lib/sandpool/blobs") == ""
