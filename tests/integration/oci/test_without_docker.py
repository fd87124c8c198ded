"""The OCI engine needs Docker only for new images, and for what Docker alone can give."""

import pytest

from tests.support.docker_proxy import docker_proxy
from tests.support.fleet import containers_of
from tests.support.jobs import PATIENCE_S, program, python
from tests.support.oci import sandbox_cgroups
from tests.support.programs import hold
from tests.support.waiting import eventually


@pytest.fixture
def runtimes(tmp_path):
    file = tmp_path / "runtimes.toml"
    file.write_text(f'[mounted]\nextends = "python"\nvolumes = {{ "/data" = "{tmp_path}" }}\n')
    return file


def offered(fleet):
    return {name for worker in fleet.client.status().workers for name in worker.runtimes}


def test_a_worker_starts_and_runs_jobs_and_sessions_while_docker_is_down(fleet, start_worker):
    first = start_worker()
    assert fleet.client.run(python(""), timeout=PATIENCE_S).ok  # So the image is unpacked.
    first.stop()

    worker = start_worker(env={"DOCKER_HOST": f"unix://{fleet.folder}/none.sock"})

    assert fleet.client.run(python("print(42)"), timeout=PATIENCE_S).stdout == "42\n"
    with fleet.client.session() as session:
        assert session.run("print(43)").stdout == "43\n"
    assert worker.log.count("Going on with the images that are unpacked. Docker does not") == 1


def test_with_neither_docker_nor_a_root_the_worker_says_why_it_waits(fleet, start_worker):
    start_worker(oci_dir=fleet.folder / "oci", env={"DOCKER_HOST": f"unix://{fleet.folder}/none"})

    (worker,) = fleet.client.status().workers

    assert worker.state == "paused"
    assert worker.problem.startswith("No image is unpacked yet. Docker does not answer")


def test_one_worker_uses_both_engines_and_an_outage_stops_only_dockers_runtimes(
    fleet, start_worker, runtimes
):
    with docker_proxy() as link:
        start_worker(warm=0, runtimes=runtimes, env={"DOCKER_HOST": link.url})
        handles = [hold(fleet.client, runtime=name) for name in ("python", "mounted")]
        (on_docker,) = containers_of(fleet.namespace)
        assert on_docker["Labels"]["sandpool.runtime"] == "mounted"
        assert len(sandbox_cgroups(fleet.namespace)) == 1
        fleet.client.cancel(handle.id for handle in handles)
        eventually(lambda: not fleet.containers())

        link.stop()
        eventually(lambda: "mounted" not in offered(fleet))
        waiting = fleet.client.submit(program("mounted", "print(1)"))
        assert fleet.client.run(python("print(2)"), timeout=PATIENCE_S).stdout == "2\n"
        link.start()

        assert waiting.result(PATIENCE_S).stdout == "1\n"
        fleet.workers[0].stop()
