"""What benchmarks/chaos.py does to a fleet on Sentinel without killing a worker."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

import httpx

from benchmarks.installation import Installation, Process
from sandpool.formatting import MIB
from sandpool.store.leases import LEASE_S
from tests.support import costly_jobs
from tests.support.docker_proxy import DockerProxy
from tests.support.loopback import wait_until
from tests.support.sentinel import SentinelGroup

OTHER_OWNERS_KEY = "the-key-of-another-owner"


@dataclass(frozen=True)
class Faults:
    """Each method is one fault, and returns when it is over."""

    site: Installation
    link: DockerProxy
    redis: SentinelGroup

    def in_turn(self) -> list[Callable[[], None]]:
        return [self.freeze_workers, self.stall_docker, self.kill_primary, self.freeze_past_lease]

    def freeze_workers(self) -> None:
        """For longer than a job's time limit, but not for long enough to lose it."""
        _freeze(self.site.workers, LEASE_S / 2)

    def freeze_past_lease(self) -> None:
        _freeze(self.site.workers[:1], LEASE_S + 2)

    def stall_docker(self) -> None:
        self.link.hold()
        time.sleep(8)
        self.link.release()

    def kill_primary(self) -> None:
        """The old primary comes back as a replica."""
        self.redis.await_replicas()
        old = self.redis.kill_primary()
        self.redis.await_promotion(old)
        old.start()


def _freeze(workers: list[Process], seconds: float) -> None:
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    for worker in workers:
        worker.send_signal(signal.SIGCONT)


class CostlyOwner:
    """Another user of the fleet, who sends over HTTP what is costly to check, judge or read."""

    def __init__(self, url: str, output_mb: int) -> None:
        headers = {
            "authorization": f"Bearer {OTHER_OWNERS_KEY}",
            "content-type": "application/json",
        }
        self._http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
        self._output_mb = output_mb

    def send_all(self) -> list[str]:
        """Returns what was answered wrongly."""
        with self._http:
            problems = [self._check(request) for request in costly_jobs.REQUESTS]
            return list(filter(None, [*problems, self._judge_spaces(), self._read_bad_bytes()]))

    def _check(self, request: costly_jobs.CostlyRequest) -> str | None:
        answer = self._ask("POST", request.path, content=request.body())
        if answer.status_code == 202:
            place = answer.headers["location"]
            wait_until(lambda: self._ask("GET", place).json()["status"] != "queued", request.name)
            self._ask("GET", f"{place}?wait=true&wait_s=1")
            self._ask("POST", f"{place}/cancel")  # Its thousands of cases would take minutes.
        if answer.status_code != request.status:
            return f"{request.name}: answered with {answer.status_code}, {answer.text[:200]}"
        return None

    def _judge_spaces(self) -> str | None:
        code = f"for _ in range({self._output_mb}): print(' ' * {MIB - 1})\nprint(42)"
        result = self._run(code, cases=[{"expected": "42", "compare": "tokens"}])
        return None if result["cases"][0]["passed"] else "An output of spaces was judged wrongly."

    def _read_bad_bytes(self) -> str | None:
        size = self._kept_bytes
        result = self._run(f"for fd in 1, 2: open(fd, 'wb').write(b'\\xff' * {size})")
        whole = result["stdout"] == result["stderr"] == "\N{REPLACEMENT CHARACTER}" * size
        return None if whole else "An output of bad bytes came back wrongly."

    @property
    def _kept_bytes(self) -> int:
        return min(64, self._output_mb // 6) * MIB

    def _run(self, code: str, **fields: object) -> costly_jobs.Body:
        limits = {"output_bytes": self._kept_bytes, "timeout_s": 120}
        job = {"code": code, "limits": limits, **fields}
        place = self._ask("POST", "/v1/jobs", json=job).headers["location"]
        while not (result := self._ask("GET", f"{place}?wait=true").json().get("result")):
            pass
        return dict(result)

    def _ask(self, method: str, path: str, **options: object) -> httpx.Response:
        """Asks again while Redis fails over."""
        answers: list[httpx.Response] = []

        def is_answered() -> bool:
            answers[:] = [self._http.request(method, path, **options)]  # type: ignore[arg-type]
            return answers[0].status_code != 503

        wait_until(is_answered, f"an answer to {method} {path}")
        return answers[0]
