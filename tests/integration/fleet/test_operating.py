"""One worker on a Redis that it shares with its user's own Celery app."""

import json
import urllib.request
from types import SimpleNamespace

import pytest
from celery import Celery
from prometheus_client.parser import text_string_to_metric_families

from sandpool_worker.celery.app import make_app
from tests.support.fleet import Fleet
from tests.support.waiting import eventually, free_port

SECRET = "never-in-a-log"


@pytest.fixture(scope="module")
def site(base_images, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("site"), "--maxmemory-policy", "allkeys-lru")
    try:
        redis, port = fleet.redis.client, free_port()
        with Celery(broker=fleet.redis.url, set_as_current=False) as theirs:
            theirs.send_task("shop.send_mail")
        foreign = set(redis.keys())
        channels = redis.pubsub(ignore_subscribe_messages=True)
        channels.psubscribe("*")
        env = {
            "CELERY_BROKER_URL": f"redis://127.0.0.1:{fleet.redis.port}/5",
            "CELERY_RESULT_BACKEND": f"redis://127.0.0.1:{fleet.redis.port}/6",
            "CELERY_CONFIG_MODULE": "no_such_module",
            "CELERY_LOADER": "no_such_module:Loader",
            "DJANGO_SETTINGS_MODULE": "no_such_module",
        }
        worker = fleet.start_worker(env=env, metrics_port=port, log_format="json")
        eventually(lambda: fleet.client.status().workers[0].warm, 60)
        results = [fleet.client.run(code, timeout=60) for code in (f"print({SECRET!r})", "1 / 0")]
        eventually(lambda: worker.log.count("Finished as") == 2)
        yield SimpleNamespace(**locals())
    finally:
        fleet.close()


def scrape(site):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{site.port}/metrics", timeout=30) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {
        " ".join([sample.name.removeprefix("sandpool_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_users_celery_app_and_variables_neither_touch_us_nor_are_touched(site):
    assert [result.status for result in site.results] == ["ok", "error"]
    assert list(site.redis.info("keyspace")) == ["db0"]
    assert site.redis.llen("celery") == 1


def test_every_key_and_channel_of_ours_carries_the_namespace(site):
    with make_app(site.fleet.settings) as app:
        assert app.control.ping(timeout=30, limit=1)
    heard = set()
    while site.channels.connection.can_read():
        heard.add((site.channels.get_message() or {}).get("channel"))
    heard.discard(None)

    assert any("celeryev" in channel for channel in heard)
    names = heard | set(site.redis.keys()) - site.foreign
    assert {name.partition(":")[0] for name in names} == {site.fleet.namespace}


@pytest.mark.parametrize("question", ["stats", "conf", "active_queues"])
def test_the_worker_answers_what_flower_asks(site, question):
    with make_app(site.fleet.settings) as app:
        answers = getattr(app.control.inspect(timeout=30, limit=1), question)()

    assert list(answers) == [f"sandpool@{site.worker.name}"]


def test_a_redis_that_evicts_keys_draws_a_warning(site):
    assert "maxmemory-policy noeviction" in site.worker.log
    assert "allkeys-lru" in site.fleet.client.status().warnings[0]


def test_json_logs_carry_the_job_id_and_nothing_of_the_job(site):
    lines = [json.loads(line) for line in site.worker.log.splitlines()]

    about_it = [line["message"] for line in lines if line.get("job_id") == site.results[0].job_id]
    assert [message.split()[0] for message in about_it] == ["Started", "Finished"]
    assert {line["worker"] for line in lines} == {site.worker.name}
    assert SECRET not in site.worker.log


def test_metrics_count_jobs_waits_run_times_pool_hits_and_the_queue(site):
    key = f"{site.fleet.namespace}:waiting:queue:3:low:python"  # No worker here takes from it.
    site.redis.zadd(key, {"a": 1, "b": 2})
    site.redis.sadd(f"{site.fleet.namespace}:queues", "queue:3:low:python")
    eventually(lambda: "jobs_total python error" in scrape(site))

    metrics = scrape(site)

    expected = {
        "jobs_total python ok": 1,
        "jobs_total python error": 1,
        "queue_wait_seconds_count python": 2,
        "run_seconds_count python": 2,
        "retries_total python": 0,
        "queue_depth low python": 2,
        "queue_depth high bash": 0,
        "oldest_waiting_seconds": 0,
        "worker_ready": 1,
        "redis_up": 1,
        "slots": 2,
    }
    assert {name: metrics.get(name) for name in expected} == expected
    assert metrics["pool_requests_total hit python"] >= 1
