"""Real metrics endpoints that need no Docker."""

from contextlib import contextmanager
from unittest.mock import patch

import httpx
from prometheus_client.parser import text_string_to_metric_families

from sandpool_worker.metrics_server import MetricsServer


@contextmanager
def worker_endpoint(metrics, redis, worker):
    """An HTTP client of a worker's `metrics`. `worker` is the WorkerInfo that they describe."""
    # A worker serves until its process ends, so the test has to catch the server to stop it.
    with patch.object(MetricsServer, "start", autospec=True, side_effect=MetricsServer.start) as go:
        metrics.serve("127.0.0.1", 0, redis, lambda: worker)
    with go.call_args.args[0] as server:
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield http
        finally:
            server.shutdown()


def scrape(http):
    """Every sample at /metrics."""
    text = http.get("/metrics").raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
