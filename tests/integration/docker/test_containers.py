"""What Docker itself sees of a job's container, and what follows if it removes one."""

import uuid

from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.sandbox.engine import WorkerLabels
from tests.support.fleet import await_no_containers_after_a_kill, containers_of
from tests.support.jobs import PATIENCE_S, bash, container_of
from tests.support.waiting import eventually, until_output


def test_a_container_is_labelled_keeps_no_log_and_leaves_with_its_dead_worker(fleet, docker_api):
    worker = fleet.start_worker(warm=0)
    until_output(fleet.client.submit(bash("echo started; sleep 999")), "started", PATIENCE_S)

    details = docker_api.inspect_container(fleet.containers(worker=worker.name)[0]["Id"])
    worker.kill()

    assert details["Config"]["Labels"]["sandpool.runtime"] == "bash"
    assert details["Config"]["Labels"]["sandpool.installation"]
    assert (details["HostConfig"]["LogConfig"]["Type"], details["LogPath"]) == ("none", "")
    assert details["Mounts"] == []
    eventually(lambda: not fleet.containers(), 120)


def test_a_container_that_a_dead_worker_never_started_is_removed_by_another(
    docker_api, base_images
):
    name = f"test-{uuid.uuid4().hex[:8]}"

    def create(installation, worker):
        own = {"namespace": name, "installation": installation, "worker": worker}
        labels = {f"sandpool.{key}": value for key, value in own.items()}
        return docker_api.create_container(base_images["bash"].id, "true", labels=labels)["Id"]

    create(name, "dead")
    not_orphans = {create(name, "alive"), create(f"{name}-other", "dead")}
    engine, heir = DockerEngine(), WorkerLabels(namespace=name, installation=name, worker="heir")

    removed = [engine.remove_orphans(heir, ["alive", "heir"]) for _ in range(2)]

    left = {each["Id"] for each in containers_of(name)}
    await_no_containers_after_a_kill(name)
    assert (removed, left) == ([0, 1], not_orphans)


def test_a_job_whose_container_is_removed_from_outside_is_tried_again(fleet, docker_api):
    fleet.start_worker(warm=0)
    handle = fleet.client.submit(bash("sleep 999"))
    first = eventually(lambda: container_of(fleet, docker_api, "sleep 999"), 120)

    docker_api.remove_container(first, force=True)

    later = (event for event in handle.events(PATIENCE_S) if event.type in ("started", "finished"))
    assert [(each.type, each.attempt) for each in (next(later), next(later))] == [
        ("started", 1),
        ("started", 2),
    ]
