"""docs/how-to/production.md, followed from top to bottom as root, with `localhost` as the name."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.manual import code_blocks
from tests.support.tools import CHECKOUT, attempt, run
from tests.support.waiting import eventually

# Caddy signs the certificate for `localhost` itself.
CADDY_AUTHORITY = "/var/lib/caddy/.local/share/caddy/pki/authorities/local/root.crt"
ROOTS_SHELL = {"HOME": "/root", "PATH": "/usr/sbin:/usr/bin", "CURL_CA_BUNDLE": CADDY_AUTHORITY}


def blocks(language):
    return "".join(code_blocks("docs/how-to/production.md", language))


@pytest.fixture(scope="module")
def printed():
    """What the page's commands print, in one shell that stops at the first failure."""
    run("systemctl", "start", "redis-server", "caddy")  # As their packages do when installed.
    script = blocks("sh").replace("sandpool.example.com", "localhost") + "sandpool usage\n"
    lines = []
    with subprocess.Popen(
        ["bash", "-exc", f"PS4='+ $SECONDS s: '\n{script}"],
        cwd=CHECKOUT,
        env=ROOTS_SHELL,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as shell:
        for line in shell.stdout:
            print(line, end="")
            lines.append(line)
    assert shell.returncode == 0
    return "".join(lines)


def test_the_worker_runs_a_job_and_the_doctor_proves_its_limits(printed):
    assert "\n42\n" in printed
    for check in ("Redis", "blob store", "memory", "system calls", "network"):
        assert re.search(rf"(?m)^{check} +ok ", printed)


def test_a_job_through_tls_is_counted_for_its_owner(printed):
    assert r'"stdout":"42\n"' in printed
    assert re.search(r"(?m)^[\d-]+ +acme +1 ", printed)


def test_a_request_without_a_key_is_refused(printed):
    reply = run("curl", "-i", "--cacert", CADDY_AUTHORITY, "https://localhost/v1/runtimes")

    assert reply.split()[1] == "401"


def test_prometheus_scrapes_both_services(printed):
    Path("/etc/prometheus/prometheus.yml").write_text(blocks("yaml"))
    run("systemctl", "start", "prometheus")

    def values(query):
        reply = attempt("curl", "-f", "-d", f"query={query}", "127.0.0.1:9090/api/v1/query")
        series = json.loads(reply.stdout)["data"]["result"] if reply.returncode == 0 else []
        return [each["value"][1] for each in series]

    eventually(lambda: values("up") == ["1", "1"], 150)  # It scrapes once a minute.
    assert values("sandpool_worker_ready") == ["1"]
