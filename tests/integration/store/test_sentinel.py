"""Finding the primary: Sentinel's URLs, logins and mistakes, and demotions without Sentinel."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from redis.connection import parse_url

from sandpool import AsyncClient, Client, ConfigError, RedisUnavailable
from sandpool.settings import Settings
from sandpool.store import leases
from sandpool.store.address import without_secrets
from sandpool.store.connection import Connection
from sandpool.store.connection.sentinel import Sentinels
from tests.support.replication import Group, ManagedPair
from tests.support.sentinel import NAME
from tests.support.store import printed
from tests.support.waiting import eventually, free_port


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    logins = {"password": "se@cret/1,#", "sentinel_password": "se&cret=2@"}
    with Group(tmp_path_factory.mktemp("group"), replicas=0, **logins) as made:
        yield made


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("redis+sentinel://one/main", {"host": "one", "port": 26379, "db": 0}),
        ("redis+sentinel://[::1]:7,two:8/main/3/", {"host": "::1", "port": 7, "db": 3}),
        (
            "redis+sentinel://me:a%2Cb@one:7,two/main?sentinel_password=x&client_name=a%20b",
            {"host": "one", "port": 7, "db": 0}
            | {"username": "me", "password": "a,b", "client_name": "a b"},
        ),
    ],
)
def test_the_primary_gets_the_urls_login_database_and_options(url, options):
    assert parse_url(Sentinels(Settings(redis_url=url).redis_url).url_at()) == options


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("127.0.0.1:1", "/NAME"),
        ("127.0.0.1:1/main/jobs", "/NAME"),
        ("/main", "/NAME"),
        (":12/secret@127.0.0.1:1/main", "percent-encode"),
        (":p@localhost/a?secret@127.0.0.1:1/main", "percent-encode"),
        ("127.0.0.1:1,/main", "HOST:PORT"),
        ("127.0.0.1:1;127.0.0.1:2/main", "commas between"),
        ("127.0.0.1:70000/main", "HOST:PORT"),
        ("127.0.0.1:1/main?sentinel_pass=secret", "sentinel_pass.*spelling"),
        ("127.0.0.1:1/main?ssl_ca_certs=/ca.pem", "use rediss"),
    ],
)
def test_a_mistaken_url_is_refused_before_anything_is_sent(rest, cause):
    url = f"redis+sentinel://{rest}"
    for use in (lambda: Client(url).status(), lambda: asyncio.run(AsyncClient(url).status())):
        with pytest.raises(ConfigError, match=f"SANDPOOL_REDIS_URL is wrong.*{cause}") as refused:
            use()
        assert "secret" not in str(refused.value)


def test_a_dead_sentinel_is_passed_over(group):
    url = group.url.replace("@127", f"@127.0.0.1:{free_port()},127").replace("/0?", "/2?")

    job = Client(url).submit("pass")

    assert asyncio.run(AsyncClient(url).job(job.id).status()) == "queued"
    assert list(group.primary.client.info("keyspace")) == ["db2"]


def test_a_sentinels_user_needs_one_command(group):
    rules = "on", ">word", "+sentinel|get-master-addr-by-name"
    group.sentinels[0].client.execute_command("ACL", "SETUSER", "asker", *rules)
    url = group.url.partition("?")[0] + "?sentinel_username=asker&sentinel_password=word"

    assert Client(url).status().workers == []


def test_each_mistake_names_its_remedy_and_no_password(group):
    url, sentinel, primary = group.url, group.sentinels[0].port, group.primary.port
    password, sentinel_password = re.search(r"//:(.*?)@.*=(.*)", url).groups()
    at_primary = url.replace(f":{sentinel}/", f":{primary}/").replace(sentinel_password, password)

    for wrong, remedy in (
        (url.replace(f"/{NAME}/", "/other/"), "no primary named 'other'.*sentinel monitor"),
        (url.partition("?")[0], "Sentinel at .* refused the login.*sentinel_password="),
        (url.replace(password, "secret"), "Redis at .* refused the login"),
        (url.replace(f":{sentinel}/", f":{free_port()}/"), "No Sentinel answers"),
        (at_primary, "does not serve as a Sentinel"),
        (f"redis://:{sentinel_password}@127.0.0.1:{sentinel}", r"is a Sentinel.*redis\+sentinel"),
    ):
        with pytest.raises((RedisUnavailable, ConfigError), match=remedy) as refused:
            Client(wrong).status()
        assert "cret" not in str(refused.value)
    assert without_secrets(url) == f"redis+sentinel://127.0.0.1:{sentinel}/{NAME}/0"


def test_clients_follow_a_planned_failover_and_outlast_the_sentinels(tmp_path):
    with Group(tmp_path, replicas=1) as group:
        client, old = Client(group.url), group.primary
        client.submit("pass")
        group.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", NAME)
        new = group.await_promotion(old)

        eventually(lambda: new.client.exists(f"sandpool:job:{client.submit('pass').id}"))
        assert old.client.info("replication")["role"] == "master"  # So no error has told them.

        group.sentinels[0].kill()
        client._connection._primary.look_up()
        assert new.client.exists(f"sandpool:job:{client.submit('pass').id}")


def test_clients_leave_a_demoted_primary(tmp_path):
    with closing(ManagedPair(tmp_path)) as pair, ThreadPoolExecutor() as threads:
        # A process learns of a demotion once for each URL, and each client is to find out itself.
        writer, reader, later = (Client(f"{pair.url}?client_name={name}") for name in "abc")
        job = writer.submit("pass")
        later.status()
        waits = [
            threads.submit(reader.job(job.id).result, 60),
            threads.submit(asyncio.run, AsyncClient(pair.url).job(job.id).result(60)),
        ]
        eventually(lambda: pair.old.client.info("clients")["blocked_clients"] == 2)
        pair.move_address()

        pair.swap_roles()

        assert pair.new.client.exists(f"sandpool:job:{writer.submit('pass').id}")
        assert later.status().queued == 2
        worker = Connection(Settings(redis_url=pair.new.url))
        worker.run(leases.finish(worker.run(leases.claim(job.id, "worker")), printed("42")))
        assert [wait.result().stdout for wait in waits] == ["42", "42"]
