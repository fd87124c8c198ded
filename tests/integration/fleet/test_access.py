"""Passwords, TLS, and hosts that run as different users."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
import redis
from kombu.exceptions import OperationalError

from sandpool import AsyncClient, Client, ConfigError, RedisUnavailable
from sandpool.settings import Settings
from sandpool_worker.celery.app import make_app
from tests.support.fleet import Fleet
from tests.support.sentinel import Node
from tests.support.waiting import free_port

PASSWORD = "p@ss:w/rd;#?%41+ é"


def make_certificate(folder, name, *options):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    subprocess.run(
        [*command.split(), *files, *options], cwd=folder, check=True, capture_output=True
    )
    return folder / f"{name}.pem"


@pytest.fixture
def guarded(base_images, tmp_path):
    """An installation whose Redis also serves TLS, and its URL without a CA."""
    for name in ("ca", "other-ca"):
        make_certificate(tmp_path, name, "-addext", "keyUsage=keyCertSign")
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    signed += ("-addext", "basicConstraints=CA:FALSE")  # Python 3.13 is strict about it.
    certificate, port = make_certificate(tmp_path, "redis", *signed), free_port()
    fleet = Fleet(
        tmp_path / "fleet",
        *("--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", PASSWORD),
        *("--tls-cert-file", certificate, "--tls-key-file", tmp_path / "redis.key"),
    )
    yield fleet, f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/3"
    fleet.close()


def test_workers_and_producers_join_through_tls_with_a_password(guarded, tmp_path):
    fleet, url = guarded
    url += f"?ssl_ca_certs={tmp_path}/ca.pem"
    worker = fleet.start_worker(redis_url=url, warm=0, log_level="debug")

    with Client(url, namespace=fleet.namespace) as client:
        assert client.run("print('secure')", timeout=60).stdout == "secure\n"
    assert "p%40ss" not in worker.log
    assert PASSWORD not in worker.log


def test_sentinels_and_their_primary_are_reached_through_tls(guarded, tmp_path):
    _, url = guarded
    login, _, primary_port = url.removesuffix("/3").rpartition("@127.0.0.1:")
    port = free_port()
    lines = [f"tls-port {port}", "tls-auth-clients no"]
    lines += [f"tls-cert-file {tmp_path}/redis.pem", f"tls-key-file {tmp_path}/redis.key"]
    lines += [f"sentinel monitor main 127.0.0.1 {primary_port} 1"]
    sentinel = Node(tmp_path / "sentinel", lines, "", "--sentinel")
    url = f"{login.replace('rediss', 'rediss+sentinel')}@127.0.0.1:{port}/main/3?ssl_ca_certs="
    sentinel.start()
    try:
        verified = f"{url}{tmp_path}/ca.pem"
        assert Client(verified).status().workers == []
        with make_app(Settings(redis_url=verified)).connection() as celerys:
            celerys.ensure_connection(max_retries=0)
        with pytest.raises(RedisUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            Client(f"{url}{tmp_path}/other-ca.pem").status()
    finally:
        sentinel.kill()


def test_a_wrong_password_or_an_unverified_server_is_refused(guarded, tmp_path):
    fleet, url = guarded
    with pytest.raises(RedisUnavailable, match="refused the login"):
        fleet.client.status()

    wrong_name = url.replace("127.0.0.1", "localhost") + f"?ssl_ca_certs={tmp_path}/ca.pem"
    for unverified in (url, f"{url}?ssl_ca_certs={tmp_path}/other-ca.pem", wrong_name):
        with Client(unverified) as client, pytest.raises(RedisUnavailable, match="ssl_ca_certs"):
            client.status()
        with (
            make_app(Settings(redis_url=unverified)).connection() as celerys,
            pytest.raises(OperationalError, match="CERTIFICATE"),
        ):
            celerys.ensure_connection(max_retries=0)


def test_a_server_that_wants_tls_or_a_clients_certificate_is_told_apart(guarded, tmp_path):
    fleet, url = guarded
    with redis.Redis(port=fleet.redis.port, password=PASSWORD) as admin:
        admin.config_set("tls-ca-cert-file", f"{tmp_path}/ca.pem", "tls-auth-clients", "yes")
    verified = f"{url}?ssl_ca_certs={tmp_path}/ca.pem"

    for wrong, remedy in (
        (url.replace("rediss", "redis"), "rediss://"),
        (verified, "ssl_certfile"),
    ):
        with Client(wrong) as client, pytest.raises(RedisUnavailable, match=remedy):
            client.status()

    own = f"&ssl_certfile={tmp_path}/redis.pem&ssl_keyfile={tmp_path}/redis.key"
    with Client(verified + own) as client:
        assert client.status().workers == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rediss://:p@secret/#1@127.0.0.1:1/0", "percent-encode"),
        ("redis://:p@localhost:1?secret=b@127.0.0.1:1/0", "percent-encode"),
        ("redis://:12/secret@127.0.0.1:1/0", "percent-encode"),
        ("redis://127.0.0.1:1/jobs", "database's number"),
        ("redis://127.0.0.1:1/0?ssl_ca_certs=/ca.pem", "ssl_ca_certs.*use rediss://"),
        ("rediss://127.0.0.1:1/0?ssl_ca_cert=/ca.pem", "ssl_ca_cert.*spelling"),
        ("rediss://127.0.0.1:1/0?ssl_ca_certs=/missing.pem", "/missing.pem cannot be read"),
        ("rediss://127.0.0.1:1/0?ssl_cert_reqs=never", "never"),
    ],
)
def test_a_mistaken_url_is_refused_before_anything_is_sent(url, cause):
    for use in (lambda: Client(url).status(), lambda: asyncio.run(AsyncClient(url).status())):
        with pytest.raises(ConfigError, match=f"SANDPOOL_REDIS_URL is wrong.*{cause}") as refused:
            use()
        assert "secret" not in str(refused.value)


def test_an_options_value_may_hold_an_at_sign(bare_fleet):
    with Client(f"{bare_fleet.redis.url}?client_name=worker@host") as client:
        assert client.status().workers == []


# The interpreter may lie where only root can read, so a first job loads all that is needed.
AS_ANOTHER_USER = """
import os, sys
from sandpool import Client

client = Client()
client.run("pass", timeout=60)
user, *groups = map(int, sys.argv[1:])
os.setgroups(groups), os.setgid(user), os.setuid(user), os.umask(0o077)
for stdin in ("the same for all".ljust(100_000), str(user).ljust(100_000)):
    result = client.run("open('out', 'w').write(input().strip())", stdin=stdin, timeout=60)
    assert result.files["out"].read_text() == stdin.strip()
for folder, _, names in os.walk(os.environ["SANDPOOL_BLOB_URL"]):
    assert os.access(folder, os.W_OK)
    assert all(os.access(f"{folder}/{name}", os.R_OK) for name in names if "staging" not in folder)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="Changing the user id needs root.")
def test_hosts_with_different_user_ids_share_a_blob_store_through_its_group(fleet):
    group = 61000
    with tempfile.TemporaryDirectory() as store:
        os.chown(store, 0, group)
        Path(store).chmod(0o770)
        fleet.start_worker(blob_url=store)

        for user in (61001, 61002):
            command = [sys.executable, "-c", AS_ANOTHER_USER, str(user), str(group)]
            subprocess.run(command, env=fleet.env(blob_url=store), check=True, timeout=120)

        assert {path.stat().st_uid for path in Path(store).glob("*/??/*")} == {0, 61001, 61002}
