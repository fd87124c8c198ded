"""What Docker itself sees of a job's container, and what follows if it removes one."""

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
