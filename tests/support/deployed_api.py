"""Jobs through a deployed API. Each reads a file, waits until it is released, and writes a file."""

import os

import httpx

from tests.support.fleet import containers_of
from tests.support.tools import attempt
from tests.support.waiting import eventually

CODE = """
import os, sys, time
while sys.argv[1] == "held" and not os.path.exists("/tmp/released"):
    time.sleep(0.05)
with open("out.bin", "wb") as file:
    file.write(open("in.bin", "rb").read()[::-1])
"""


class Api:
    def __init__(self, port, key, namespace):
        self.url = f"http://127.0.0.1:{port}"
        self._headers = {"Authorization": f"Bearer {key}"}
        self._namespace = namespace
        self._inputs = {}

    def is_ready(self):
        try:
            return httpx.get(f"{self.url}/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def submit(self, *, held=False):
        data = os.urandom(100_000)  # Too large for Redis, so it goes through the blob store.
        file_id = self._call("POST", "files", files={"file": ("in.bin", data)}).json()["file_id"]
        job = {
            "code": CODE,
            "args": ["held" if held else "free"],
            "files": {"in.bin": {"file_id": file_id}},
            "limits": {"timeout_s": 170},
        }
        job_id = self._call("POST", "jobs", json=job).json()["id"]
        self._inputs[job_id] = data
        return job_id

    def info(self, job_id):
        return self._call("GET", f"jobs/{job_id}").json()

    def await_running(self, job_id):
        """Return the name of its worker."""
        eventually(lambda: self.info(job_id)["status"] == "running", 60)
        return self.info(job_id)["worker"]

    def release_until(self, done):
        """Release each sandbox as it appears."""

        def release():
            for sandbox in containers_of(self._namespace):
                attempt("docker", "exec", sandbox["Id"], "touch", "/tmp/released")
            return done()

        eventually(release, 90)

    def finish(self, *job_ids):
        """Check that each job ends with the right file, and return how many attempts each took."""
        self.release_until(lambda: all(self.info(job_id)["result"] for job_id in job_ids))
        results = [self.info(job_id)["result"] for job_id in job_ids]
        for job_id, result in zip(job_ids, results, strict=True):
            assert result["status"] == "ok", result
            produced = self._call("GET", f"files/{result['files']['out.bin']['id']}").content
            assert produced == self._inputs[job_id][::-1]
        return [result["attempts"] for result in results]

    def _call(self, method, path, **options):
        url = f"{self.url}/v1/{path}"
        response = httpx.request(
            method, url, headers=self._headers, timeout=60, trust_env=False, **options
        )
        assert response.is_success, response.text
        return response
