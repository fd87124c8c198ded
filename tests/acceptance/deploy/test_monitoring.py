"""The alert rules and the dashboard, as promtool reads them. No test has a Grafana."""

import json
import re
import shutil
from collections import defaultdict
from typing import NamedTuple

import pytest
import yaml

from sandpool.models.result import FINAL_STATUSES
from sandpool.store.leases import Lease
from sandpool_worker.metrics import Metrics
from tests.support.fleet import SANDPOOL, Fleet
from tests.support.scrapes import scrape, worker_endpoint
from tests.support.server import Server
from tests.support.store import Store
from tests.support.tools import CHECKOUT, DEPLOY, run, tool
from tests.support.waiting import eventually

ALERTS = DEPLOY / "monitoring/alerts.yml"
(GROUP,) = yaml.safe_load(ALERTS.read_text())["groups"]
RULES = {rule["alert"]: rule for rule in GROUP["rules"]}
DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
QUERIES = {
    f"{panel['title']}: {target['legendFormat']}": target["expr"].replace("$__rate_interval", "5m")
    for panel in PANELS
    for target in panel["targets"]
}
EXPRESSIONS = QUERIES | {name: rule["expr"] for name, rule in RULES.items()}
FLEET_WIDE = {
    f"sandpool_{name}"
    for name in (
        *("queue_depth", "jobs_queued", "jobs_running", "jobs_failed", "oldest_waiting_seconds"),
        *("owner_jobs", "workers", "sessions"),
    )
}


def promtool(*argv):
    return run(shutil.which("promtool", path=CHECKOUT / ".venv/bin") or tool("promtool"), *argv)


def check_with_series(folder, series, **checks):
    """Run `promtool test rules`. `series` have a sample a minute, in promtool's notation."""
    inputs = [{"series": f"sandpool_{name}", "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, **checks}
    path = folder / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", path)


class Firing(NamedTuple):
    alert: str
    series: dict[str, str]
    summary: str
    labels: dict[str, str] | None = None


A, B = '{instance="a"}', '{instance="b"}'
HEALTHY = {
    f"{name}{instance}": "1x90"
    for name in ("worker_ready", "redis_up", "blob_store_up")
    for instance in (A, B)
}
NO_WORKER = dict.fromkeys(HEALTHY, "_x91")
DOWN, BLIP = "1x9 0x80", "1x15 0x3 1x70"
ONCE, LONG_AGO = "0x15 1x74", "0 1x89"
JOBS = 'jobs_total{{instance="a",runtime="python",status="{}"}}'.format
WEBHOOKS = 'webhook_tries_total{{instance="a",state="{}"}}'.format
REQUESTS = 'http_requests_total{{instance="api",route="{}",status="{}"}}'.format

# Both tables change HEALTHY, and are judged at minute 20.
FIRING = {
    "every worker has gone": Firing(
        "SandpoolNoWorker",
        NO_WORKER | {"workers": "0x90"},
        "No worker is running, or none is scraped.",
    ),
    "nothing is scraped": Firing(
        "SandpoolNoWorker", NO_WORKER, "No worker is running, or none is scraped."
    ),
    "a worker has lost Redis": Firing(
        "SandpoolRedisDown",
        {f"redis_up{A}": DOWN, f"worker_ready{A}": DOWN},
        "a cannot use Redis.",
        {"instance": "a"},
    ),
    "a worker is paused": Firing(
        "SandpoolWorkerNotReady",
        {f"worker_ready{B}": DOWN},
        "Worker b takes no jobs.",
        {"instance": "b"},
    ),
    "a worker has lost the blob store": Firing(
        "SandpoolBlobStoreDown",
        {f"blob_store_up{A}": DOWN},
        "Worker a cannot write to the blob store.",
        {"instance": "a"},
    ),
    "a job waits and waits": Firing(
        "SandpoolJobWaitsTooLong",
        {f"oldest_waiting_seconds{each}": "0+60x90" for each in (A, B)},
        "The oldest queued job has waited 20m 0s.",
    ),
    "one job has failed": Firing(
        "SandpoolJobsFailed",
        {JOBS("failed"): ONCE},
        "sandpool could not run some python jobs.",
        {"runtime": "python"},
    ),
    "retries are spread over workers": Firing(
        "SandpoolManyRetries",
        {f"retries_total{each}": "0+0.8x90" for each in (A, B)},
        "Jobs were retried about 16 times in 10 minutes.",
    ),
    "a webhook was abandoned": Firing(
        "SandpoolWebhookAbandoned",
        {WEBHOOKS("abandoned"): ONCE},
        "A webhook was abandoned in the last hour.",
    ),
    "callers get errors among many probes": Firing(
        "SandpoolServerErrors",
        {
            REQUESTS("/v1/jobs", 503): "0+1x90",
            REQUESTS("/v1/jobs", 201): "0+3x90",
            REQUESTS("/health", 200): "0+600x90",
        },
        "25% of API requests end in a server error.",
    ),
}
QUIET = {
    "an idle fleet": {},
    "only the server is scraped": NO_WORKER | {"workers": "2x90"},
    "every worker restarts": dict.fromkeys(HEALTHY, "1x15 stale _x3 1x70"),
    "one worker has gone": {name: "1x5 stale" for name in HEALTHY if A in name},
    "Redis is away briefly": {f"redis_up{A}": BLIP, f"worker_ready{A}": BLIP},
    "a worker drains briefly": {f"worker_ready{A}": BLIP},
    "the blob store is away briefly": {f"blob_store_up{A}": BLIP},
    "two workers see one short wait": {f"oldest_waiting_seconds{i}": "40x90" for i in (A, B)},
    "a burst of jobs": {f"oldest_waiting_seconds{A}": "0x17 70 130 190 0x69"},
    "programs crash": {JOBS("error"): "0+100x90", JOBS("timeout"): "0+9x90"},
    "a job failed long ago": {JOBS("failed"): LONG_AGO},
    "a restart resets the counters": {JOBS("failed"): "3x15 0x74"},
    "a few retries": {f"retries_total{A}": "0+0.8x90"},
    "webhooks are tried again": {WEBHOOKS("pending"): "0+5x90", WEBHOOKS("abandoned"): "2x90"},
    "callers are refused": {REQUESTS("/v1/jobs", 429): "0+50x90"},
    "only probes fail": {REQUESTS("/ready", 503): "0+6x90", REQUESTS("/v1/jobs", 201): "0+1x90"},
    "a rare server error": {
        REQUESTS("/v1/jobs", 500): "0+1x90",
        REQUESTS("/v1/jobs", 201): "0+99x90",
    },
}


def alerts_at(minute, firing=None):
    """What every rule must say, so that one cause raises one alert."""
    expected = {name: [] for name in RULES}
    if firing:
        rule = RULES[firing.alert]
        labels = rule["labels"] | (firing.labels or {})
        annotations = rule["annotations"] | {"summary": firing.summary}
        expected[firing.alert] = [{"exp_labels": labels, "exp_annotations": annotations}]
    return [
        {"eval_time": f"{minute}m", "alertname": name, "exp_alerts": alerts}
        for name, alerts in expected.items()
    ]


def test_promtool_accepts_the_rules():
    assert f"{len(RULES)} rules found" in promtool("check", "rules", "--lint-fatal", ALERTS)


def test_every_alert_has_a_severity_a_summary_a_remedy_and_a_test():
    for rule in RULES.values():
        assert rule["labels"]["severity"] in ("warning", "critical")
        assert set(rule["annotations"]) == {"summary", "remedy"}
    assert {firing.alert for firing in FIRING.values()} == set(RULES)


@pytest.mark.parametrize("cause", FIRING)
def test_a_fault_raises_its_alert_and_no_other(cause, tmp_path):
    firing = FIRING[cause]

    check_with_series(tmp_path, HEALTHY | firing.series, alert_rule_test=alerts_at(20, firing))


@pytest.mark.parametrize("cause", QUIET)
def test_ordinary_events_raise_no_alert(cause, tmp_path):
    checks = [check for minute in range(15, 26) for check in alerts_at(minute)]

    check_with_series(tmp_path, HEALTHY | QUIET[cause], alert_rule_test=checks)


def test_every_query_of_the_dashboard_parses(tmp_path):
    rules = [{"record": f"query:{n}", "expr": expr} for n, expr in enumerate(QUERIES.values())]
    path = tmp_path / "queries.yml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))

    count = sum(len(panel["targets"]) for panel in PANELS)
    assert f"{count} rules found" in promtool("check", "rules", path)


def test_every_panel_reads_from_the_data_source_that_the_user_picks():
    (variable,) = DASHBOARD["templating"]["list"]

    assert (variable["type"], variable["query"]) == ("datasource", "prometheus")
    assert {panel["datasource"]["uid"] for panel in PANELS} == {f"${{{variable['name']}}}"}
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])


def test_fleet_wide_gauges_are_not_counted_once_for_each_worker():
    for expr in EXPRESSIONS.values():
        outside_max = re.sub(r"\bmax( by \([^)]*\) )?\(sandpool_\w+", "", expr)
        assert not FLEET_WIDE & set(re.findall(r"sandpool_\w+", outside_max)), expr


def worker_samples(fleet):
    store, metrics = Store(fleet.redis.url, fleet.blob_dir), Metrics(["python"])
    store.add_worker(slots=1)
    store.client.scoped("acme").submit("pass")
    metrics.started("python", Lease("id", "token", attempt=1, waited_s=1))
    metrics.opened("python", [True, False])
    metrics.ran("python", 1)
    for status in FINAL_STATUSES:
        metrics.ended("python", status)
    try:
        with worker_endpoint(metrics, store.client._connection, store.workers["worker"]) as http:
            return scrape(http)
    finally:
        store.close()


def server_samples(fleet):
    with Server(fleet) as server:
        http = server.http()
        eventually(lambda: http.get("/ready").status_code == 200)
        http.get("/health")
        http.get("/metrics")
        fleet.redis.kill()
        assert http.post("/v1/jobs", json={"code": ""}).status_code == 503
        fleet.redis.start()
        eventually(lambda: "sandpool_workers" in http.get("/metrics").text)
        return scrape(http)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """What a worker and a server export."""
    fleet = Fleet(tmp_path_factory.mktemp("monitoring"))
    try:
        return worker_samples(fleet) + server_samples(fleet)
    finally:
        fleet.close()


@pytest.fixture(scope="module")
def exported(samples):
    """For each metric, the values of each of its labels."""
    found = {sample.name: defaultdict(set) for sample in samples}
    for sample in samples:
        for label, value in sample.labels.items():
            found[sample.name][label].add(value)
    return {name: dict(labels) for name, labels in found.items()}


def grouping_labels(expr):
    return set(re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on|without) \(([^)]*)\)", expr))))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_every_metric_label_and_value_is_one_that_sandpool_exports(name, exported):
    expr = EXPRESSIONS[name]
    selectors = re.findall(r"(sandpool_\w+)(?:\{([^}]*)\})?", expr)

    assert selectors
    for metric, matchers in selectors:
        assert metric in exported
        assert grouping_labels(expr) <= set(exported[metric])
        for label, patterns in re.findall(r'(\w+)[=!~]+"([^"]*)"', matchers):
            for pattern in patterns.split("|"):
                assert any(re.fullmatch(pattern, value) for value in exported[metric][label])


def test_every_query_of_the_dashboard_draws_a_number_from_real_samples(samples, tmp_path):
    series = {}
    for name, labels, value, *_ in samples:
        matchers = ",".join(f'{label}="{text}"' for label, text in labels.items())
        growth = value if name.endswith(("_total", "_bucket")) else 0
        series[f"{name.removeprefix('sandpool_')}{{{matchers}}}"] = f"{value:f}+{growth:f}x10"
    answered = {"eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 1}]}
    # NaN fails the comparison, as an empty answer does.
    checks = [{"expr": f"group(({expr}) >= 0)", **answered} for expr in QUERIES.values()]

    check_with_series(tmp_path, series, promql_expr_test=checks)


def test_legends_name_only_labels_that_their_query_keeps():
    for target in (target for panel in PANELS for target in panel["targets"]):
        named = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
        assert named == grouping_labels(target["expr"]) - {"le"}, target


def test_the_commands_and_flags_in_remedies_and_descriptions_exist():
    texts = [rule["annotations"]["remedy"] for rule in RULES.values()]
    texts += [panel["description"] for panel in PANELS]

    for command in set(re.findall(r"`sandpool ([^`]+)`", " ".join(texts))):
        run(*SANDPOOL, *command.split(), "--help")
