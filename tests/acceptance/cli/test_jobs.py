import json
from pathlib import Path

from sandpool import Job
from sandpool.store import leases
from sandpool.store.connection import Connection
from sandpool.store.records import Content, JobSpec, StoredRun
from tests.support.waiting import eventually


def end(fleet, job_id, **run):
    redis = Connection(fleet.settings)
    redis.run(leases.finish(redis.run(leases.claim(job_id, "test")), StoredRun(**run)))
    return job_id


def test_every_job_flag_reaches_the_queue(stalled, bare_fleet):
    limits = "--timeout 2.5 --cpu-time 1 --memory-mb 64 --cpus 0.5 --processes 9 --open-files 32"
    flags = f"{limits} --disk-mb 7 --output-bytes 99 --priority high --metadata a=1".split()

    done = stalled("submit", "-c", "1", *flags, "--metadata", '{"b": [2]}')

    info = bare_fleet.client.job(done.out.strip()).info()
    offer = Connection(bare_fleet.settings).run(leases.peek(info.id))
    assert list(JobSpec.model_validate_json(offer.spec_json).limits.values()) == [
        *(2.5, 1, 64, 0.5, 9, 32, 7, 99)
    ]
    assert (info.priority, info.metadata) == ("high", {"a": "1", "b": [2]})
    assert "No worker is running" in done.err


def test_an_idempotency_key_gives_the_same_id(stalled):
    first = stalled("submit", "-c", "1", "--idempotency-key", "k").out.strip()

    again = stalled("submit", "-c", "1", "--idempotency-key", "k", "--json")

    assert json.loads(again.out) == {"id": first}


def test_jobs_are_listed_newest_first_and_can_be_filtered(stalled, bare_fleet):
    assert "There are no jobs" in stalled("jobs").err
    failed = end(bare_fleet, bare_fleet.client.submit("").id, status="failed", message="Broke.")
    queued = bare_fleet.client.submit("").id

    def ids(*flags):
        return [job["id"] for job in json.loads(stalled("jobs", *flags, "--json").out)]

    assert ids() == ids("list") == ids("--status", "queued,failed") == [queued, failed]
    assert ids("--failed") == [failed]
    assert ids("--status", "queued") == ids("--limit", 1) == [queued]
    row = stalled("jobs").out.splitlines()[2].split()
    assert (row[:3], row[-1]) == ([failed, "failed", "python"], "Broke.")


def test_text_from_users_cannot_control_the_terminal(stalled, bare_fleet):
    text = "[red]a[/red]\x1b[2J\x9b\u202e\rb"
    job_id = bare_fleet.client.submit("", metadata={text: text}).id
    run = {"message": text, "stdout": Content(data=text.encode()), "files_omitted": {text: "odd"}}
    end(bare_fleet, job_id, status="error", **run)

    for args in (["jobs"], ["jobs", "show", job_id], ["jobs", "show", job_id, "--json"]):
        shown = stalled(*args).out
        assert "[red]a[/red]" in shown
        assert not set(shown) & set("\x1b\x9b\u202e\r")


def test_show_has_the_result_the_files_and_the_cases(sandpool, client):
    handle = client.submit("print('hello'); open('a.txt', 'w').write('made')")
    graded = client.submit("print(1)", cases=[{"name": "first", "expected": "2"}])
    handle.result(60)

    shown = sandpool("jobs", "show", handle.id, "--out", "out").out
    record = json.loads(sandpool("jobs", "show", handle.id, "--json").out)

    assert "a.txt (4 bytes)" in shown
    assert shown.endswith("--- stdout ---\nhello\n")
    assert Path("out/a.txt").read_text() == "made"
    assert (record["id"], record["result"]["stdout"]) == (handle.id, "hello\n")
    assert "Case first: did not pass" in sandpool("jobs", "follow", graded.id).err
    assert "first  ok      no" in sandpool("jobs", "show", graded.id).out


def test_show_lists_a_webhooks_deliveries(stalled, fleet, monkeypatch, dead_end):
    monkeypatch.setenv("SANDPOOL_WEBHOOK_ALLOW", "127.0.0.1")
    url = f"http://{dead_end}/hook"
    job_id = stalled("submit", "-c", "", "--webhook-url", url).out.strip()
    assert f"{url} (waiting)" in stalled("jobs", "show", job_id).out

    fleet.start_worker(webhook_allow="127.0.0.1", warm=0)
    eventually(lambda: fleet.client.job(job_id).info().webhook.deliveries)

    assert "\nDelivery " in stalled("jobs", "show", job_id).out


def test_follow_replays_the_output_and_exits_as_the_program_did(sandpool):
    job_id = sandpool("submit", "-c", "print('hi'); exit(4)").out.strip()

    done = sandpool("jobs", "follow", job_id)
    lines = sandpool("jobs", "follow", job_id, "--json").out.splitlines()

    assert (done.code, done.out) == (4, "hi\n")
    assert [json.loads(line)["type"] for line in lines] == [
        *("queued", "started", "output", "finished")
    ]


def test_cancel_takes_many_ids_and_reports_an_unknown_one(stalled, bare_fleet):
    first, second, kept = (bare_fleet.client.submit("") for _ in range(3))

    done = stalled("jobs", "cancel", first.id, "mistyped", second.id)

    assert (done.code, done.out) == (1, "Cancelled 2 jobs.\n")
    assert "There is no job mistyped" in done.err
    assert kept.status() == "queued"


def test_cancel_in_bulk_takes_the_jobs_that_meet_every_filter(stalled, bare_fleet):
    client = bare_fleet.client
    batch = client.submit_batch([Job(code="", runtime=name) for name in ("bash", "c", "c")])
    for runtime in ("bash", "python", "python"):
        client.submit("", runtime=runtime)

    def cancelled(*flags):
        return json.loads(stalled("jobs", "cancel", *flags, "--json").out)["cancelled"]

    assert cancelled("--status", "running") == 0
    assert cancelled("--batch", batch.id, "--runtime", "bash") == 1
    assert cancelled("--batch", batch.id) == 2
    assert cancelled("--runtime", "bash") == 1
    assert cancelled("--all") == 2


def test_each_failed_job_is_retried_once(stalled, bare_fleet):
    client = bare_fleet.client
    failed = end(bare_fleet, client.submit("").id, status="failed")
    wrong = end(bare_fleet, client.submit("").id, status="error")

    (retried,) = json.loads(stalled("jobs", "retry", "--failed", "--json").out)

    assert retried == {"id": failed, "retried_as": client.job(failed).info().retried_as}
    assert stalled("jobs", "retry", "--failed").out == ""
    assert client.job(stalled("jobs", "retry", wrong).out.strip()).status() == "queued"


def test_status_says_why_the_oldest_job_waits_and_warns(stalled, bare_fleet):
    oldest = bare_fleet.client.submit("", priority="low")
    bare_fleet.redis.client.config_set("maxmemory-policy", "allkeys-lru")

    shown = stalled("status").out

    assert "0 workers with 0 slots. Jobs: 0 running, 1 queued, 0 failed." in shown
    assert ["python", "low", "1"] in [line.split() for line in shown.splitlines()]
    assert f"The oldest waiting job is {oldest.id}" in shown
    assert "No worker is running" in shown
    assert "Warning: Redis is set to evict keys" in shown
    assert json.loads(stalled("status", "--json").out)["oldest_waiting"]["id"] == oldest.id


def test_status_and_runtimes_show_the_workers(sandpool, shared_fleet):
    rows = [line.split() for line in sandpool("runtimes").out.splitlines()]

    assert f"{shared_fleet.workers[0].name}  ready" in sandpool("status").out
    assert ["python", ".py", "30", "s", "512", "MB", "1"] in [row[:7] for row in rows]


def test_runtimes_are_listed_when_nothing_is_running(cli):
    listed = {each["name"]: each for each in json.loads(cli("runtimes", "--json").out)}

    assert listed["python"]["ceilings"]["timeout_s"] == 300


def test_a_description_that_the_locale_lacks_is_spelled_out(start, alone, tmp_path):
    (tmp_path / "own.toml").write_bytes('[geo]\nextends = "python"\ndescription = "é"'.encode())
    own = {"SANDPOOL_RUNTIMES": str(tmp_path / "own.toml"), "PYTHONIOENCODING": "ascii"}

    assert start("runtimes", env=alone | own).until(r"\xe9").wait() == 0


def test_the_webhook_secret_is_the_installations(stalled, bare_fleet):
    secret = bare_fleet.client.webhook_secret()

    assert stalled("webhook-secret").out == f"{secret}\n"
    assert json.loads(stalled("webhook-secret", "--json").out) == {"secret": secret}
