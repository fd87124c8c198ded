"""The Compose stack, for real."""

import httpx
import pytest

from tests.deploy.tools import run
from tests.support.fleet import containers_of
from tests.support.waiting import eventually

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
    eventually(lambda: not containers_of(project.name))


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
