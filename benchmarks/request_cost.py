"""What each costly request takes from a real API server, and from its other callers. No Docker.

python -m benchmarks.request_cost
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from benchmarks import machine
from benchmarks.installation import Installation, installation
from sandpool.formatting import size_text
from tests.support.costly_jobs import LARGEST_REQUESTS, REQUESTS, CostlyRequest
from tests.support.loopback import free_port, wait_until

_KEYS = "the-costly-callers-key", "the-other-callers-key"
_SMALL_JOB = {"code": "pass"}


def _client(port: int, key: str) -> httpx.Client:
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    url = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)


def _is_served(http: httpx.Client) -> bool:
    with suppress(httpx.ConnectError):
        return http.post("/v1/jobs", json=_SMALL_JOB).is_success
    return False


def _redis_bytes(site: Installation) -> int:
    keys = site.redis.scan_iter(count=1000)
    with site.redis.pipeline(transaction=False) as sizes:
        for key in keys:
            sizes.memory_usage(key, samples=0)
        return sum(sizes.execute())


def _measure(site: Installation, request: CostlyRequest, pid: int, port: int) -> str:
    """Sends it alone for its cost, then again while another key asks for its own jobs."""
    body = request.body()
    with _client(port, _KEYS[0]) as costly, _client(port, _KEYS[1]) as other:
        wait_until(lambda: _is_served(other), "the API")

        def send() -> None:
            response = costly.post(request.path, content=body)
            if response.status_code != request.status:
                raise SystemExit(f"{request.name}: {response.status_code} {response.text[:500]}")

        machine.forget_peak(pid)
        before = machine.cpu_s(pid), machine.memory_mb(pid), _redis_bytes(site)
        send()
        after = machine.cpu_s(pid), machine.memory_mb(pid, peak=True), _redis_bytes(site)
        longest_s = 0.0
        with ThreadPoolExecutor(1) as sender:
            sending = sender.submit(send)
            while not sending.done():
                began = time.monotonic()
                other.get("/v1/jobs?limit=1").raise_for_status()
                longest_s = max(longest_s, time.monotonic() - began)
            sending.result()
    cpu_s, memory_mb, redis_bytes = (b - a for a, b in zip(before, after, strict=True))
    cells = (
        *(request.name, size_text(len(body)), str(request.status), f"{cpu_s:.2f} s"),
        *(f"{memory_mb:.0f} MB", f"{redis_bytes / 1000:,.0f} kB", f"{longest_s:.2f} s"),
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print("| Request | Body | Status | Server CPU | Its memory | Redis | Another key waits |")
    print("|---|---|---|---|---|---|---|")
    keys = {"SANDPOOL_API_KEYS": ",".join(_KEYS), "SANDPOOL_MAX_QUEUED_PER_KEY": "100000"}
    for request in (*REQUESTS, *LARGEST_REQUESTS):
        with installation() as site:  # A new server each time, so that its peak memory shows.
            port = free_port()
            server = site.start(["-m", "sandpool", "serve", "--port", str(port)], keys)
            try:
                print(_measure(site, request, server.pid, port), flush=True)
            finally:
                server.kill()
                server.wait()


if __name__ == "__main__":
    main()
