"""The chart with worker.engine=kubernetes, installed on a real cluster and used through its API."""

import json
import os
import secrets

import httpx
import pytest

from tests.support.cluster.access import CHART, HELD, SERVICE_IMAGE, VALUES, Namespace, name_of
from tests.support.tools import run
from tests.support.waiting import eventually

KEY = secrets.token_hex(24)
REVERSE = "open('out.bin', 'wb').write(open('in.bin', 'rb').read()[::-1])"
WORKERS = "--selector=app.kubernetes.io/component=worker"


def volume(node, name, mode):
    """The cluster has no storage class, so a claim binds to one of these."""
    folder = node.state / "volumes" / name
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    spec = {"capacity": {"storage": "50Gi"}, "accessModes": [mode]}
    spec["hostPath"] = {"path": str(folder)}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": spec,
    }


@pytest.fixture(scope="module")
def release(node):
    """Installed as the manual says, in a namespace that itself admits only restricted pods."""
    home = Namespace(node, "sandpool")
    home.kubectl("create", "namespace", home.name)
    home.kubectl("label", "namespace", home.name, "pod-security.kubernetes.io/enforce=restricted")
    given = {"api-keys": KEY, "redis-password": "r", "flower-password": "f"}
    literals = (f"--from-literal={name}={value}" for name, value in given.items())
    home.kubectl("create", "secret", "generic", "sandpool", *literals)
    home.create(volume(node, "redis", "ReadWriteOnce"), volume(node, "blobs", "ReadWriteMany"))
    values = VALUES | {
        "api": {"replicas": 1},
        "worker": {"engine": "kubernetes", "replicas": 1},
        "redis": {"image": SERVICE_IMAGE},  # It has Debian's Redis.
        "env": {"SANDPOOL_WARM": 2},
    }
    install = ["helm", "install", "sandpool", CHART, "--namespace", home.name, "-f", "-"]
    run(*install, input=json.dumps(values), env=node.env)
    names = (f"{address_of(home, 'redis')} sandpool-redis{end}" for end in ("", ".sandpool.svc"))
    (node.state / "hosts/sandpool").write_text("\n".join(names) + "\n")
    ready = ["wait", "--for=condition=Available", "--timeout=150s", "deployments", "--all"]
    done = home.attempt(*ready)
    if not done.returncode:  # A Deployment that may lose one worker is available with none.
        done = home.attempt("wait", "--for=condition=Ready", "--timeout=150s", "pods", WORKERS)
    assert not done.returncode, home.kubectl("describe", "pods") + worker_log(home)
    return home


def address_of(home, component):
    return home.kubectl("get", f"service/sandpool-{component}", "-o=jsonpath={.spec.clusterIP}")


def worker_log(home):
    return home.attempt("logs", WORKERS, "--tail=200").stdout


@pytest.fixture(scope="module")
def sandboxes(node, release):
    return Namespace(node, "sandpool-sandboxes")


@pytest.fixture(scope="module")
def api(release):
    def check(response):
        assert response.is_success, response.read()

    (pod,) = release.list("pods", "--selector=app.kubernetes.io/component=api")
    with httpx.Client(
        base_url=f"http://{pod['status']['podIP']}:8000",
        headers={"Authorization": f"Bearer {KEY}"},
        event_hooks={"response": [check]},
        timeout=120,
        trust_env=False,
    ) as client:
        yield client


class FileJob:
    """Reverses a file that is too large for Redis, and so goes through the blob store."""

    def __init__(self, api, before="", **fields):
        self._api, self._data = api, os.urandom(300_000)
        file_id = api.post("/v1/files", files={"file": ("in.bin", self._data)}).json()["file_id"]
        job = {"code": before + REVERSE, "files": {"in.bin": {"file_id": file_id}}, **fields}
        job["limits"] = {"timeout_s": 170}
        self._path = f"/v1/jobs/{api.post('/v1/jobs', json=job).json()['id']}"

    def events(self):
        with self._api.stream("GET", f"{self._path}/events") as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield json.loads(line[5:])

    def uid_in_attempt(self, attempt):
        outputs = (each for each in self.events() if each.get("text", "").strip())
        return int(next(each for each in outputs if each["attempt"] >= attempt)["text"])

    def finish(self):
        """Check the file that it made, and return the reasons for its retries."""
        events = list(self.events())
        result = self._api.get(self._path).json()["result"]
        assert result["status"] == "ok", result
        made = self._api.get(f"/v1/files/{result['files']['out.bin']['id']}").content
        assert made == self._data[::-1]
        return [each["message"] for each in events if each["type"] == "queued" and each["attempt"]]


def test_no_pod_is_privileged_or_mounts_the_host_and_only_workers_have_a_token(release):
    pods = {name_of(pod).split("-")[1]: pod["spec"] for pod in release.list("pods")}

    assert pods.keys() == {"api", "flower", "redis", "worker"}
    assert not any(word in json.dumps(pods) for word in ('"privileged"', '"hostPath"'))
    assert [name for name, pod in pods.items() if "serviceAccountToken" in str(pod)] == ["worker"]


def test_the_doctor_proves_every_limit_and_guard_from_a_workers_pod(release):
    doctor = ["exec", "deployment/sandpool-worker", "--", "sandpool", "doctor", "--json"]

    rows = {row["check"]: row for row in json.loads(release.kubectl(*doctor))}

    others = {name: row["verdict"] for name, row in rows.items() if row["verdict"] != "ok"}
    assert others == {"AppArmor": "note", "own node": "note"}
    assert rows.keys() >= {"memory", "processes", "CPU share", "system calls", "network", "Redis"}
    assert rows["network policy"]["detail"].startswith("NetworkPolicy is enforced")
    assert rows["seccomp"]["detail"].startswith("RuntimeDefault")
    assert "NetworkPolicy is enforced" in worker_log(release)


def test_jobs_take_files_in_and_bring_files_back(api):
    jobs = [FileJob(api) for _ in range(3)]

    assert [job.finish() for job in jobs] == [[]] * 3


def test_a_session_keeps_its_state_and_its_files(api):
    session = api.post("/v1/sessions", json={"runtime": "python"}).headers["location"]
    data = os.urandom(2**20) * 40  # More than its pod has to spare, which must therefore grow.

    api.put(f"{session}/files/in.bin", content=data)
    api.post(f"{session}/run", json={"code": "size = len(open('in.bin', 'rb').read())"})
    api.post(f"{session}/shell", json={"command": "mkdir out; cd out"})
    api.post(f"{session}/shell", json={"command": "tail -c 9 ../in.bin > end"})

    assert api.post(f"{session}/run", json={"code": "size"}).json()["stdout"] == f"{len(data)}\n"
    assert api.get(f"{session}/files/out/end").content == data[-9:]
    api.delete(session)


def test_nothing_of_a_job_is_in_its_pod_or_on_the_nodes_disk(api, sandboxes, node):
    secret = secrets.token_hex(8)
    code = f"import sys; print({secret!r}, input(), file=sys.stderr, end='')\n{HELD}"
    job = FileJob(api, code, stdin=secret, args=[secret], env={"SECRET": secret})
    uid = int(next(e for e in job.events() if e.get("stream") == "stdout")["text"])

    pod = sandboxes.pod_of(uid)
    logs = list((node.state / "var-log/pods").glob(f"*_{name_of(pod)}_*/*/*.log"))

    assert secret not in json.dumps(pod)
    assert [log.read_bytes() for log in logs] == [b"", b""]
    assert not any(secret in log.read_text() for log in (node.state / "log").iterdir())
    assert pod["status"]["qosClass"] == "Guaranteed"
    sandboxes.release(uid)
    assert job.finish() == []


def test_a_job_whose_pod_is_deleted_runs_again(api, sandboxes):
    job = FileJob(api, HELD)

    sandboxes.kubectl("delete", "pod", name_of(sandboxes.pod_of(job.uid_in_attempt(1))))
    sandboxes.release(job.uid_in_attempt(2))

    assert job.finish() == ["The sandbox's pod was deleted."]


def test_a_worker_whose_pod_is_killed_loses_no_job_and_leaves_no_pod(api, release, sandboxes):
    running = FileJob(api, HELD)
    lost = sandboxes.pod_of(running.uid_in_attempt(1))
    owner = f"--selector=sandpool.owner={lost['metadata']['ownerReferences'][0]['name']}"

    release.kubectl("delete", "pods", WORKERS, "--grace-period=1")
    waiting = FileJob(api)
    sandboxes.release(running.uid_in_attempt(2))

    assert (len(running.finish()), waiting.finish()) == (1, [])
    eventually(lambda: not sandboxes.list("pods", owner))


def test_a_worker_can_make_no_pod_that_is_more_than_a_sandbox(release, sandboxes):
    account = "--as=system:serviceaccount:sandpool:sandpool-worker"
    pod = ["run", "plain", f"--image={SERVICE_IMAGE}", "--dry-run=server", account]

    assert 'violates PodSecurity "restricted' in sandboxes.attempt(*pod).stderr
    assert "cannot create resource" in release.attempt(*pod).stderr
    assert "cannot list resource" in sandboxes.attempt("get", "secrets", account).stderr


def test_uninstalling_removes_the_sandboxes_and_their_namespace(node, release, sandboxes):
    run("helm", "uninstall", "sandpool", "--namespace", release.name, env=node.env)

    sandboxes.attempt("wait", "--for=delete", f"namespace/{sandboxes.name}", "--timeout=90s")

    assert sandboxes.name not in map(name_of, sandboxes.list("namespaces"))
