"""The commands with which an operator enrols, watches and removes a customer."""

import csv
import io
import json
import sys

import pytest


def test_quotas_are_set_over_the_defaults_and_unset_again(stalled):
    stalled("owners", "set", "--defaults", "--max-running", 2, "--max-queued", 10)

    done = stalled(
        "owners", "set", "ann", "--max-running", "unlimited", "--runtimes", "bash,pyhton"
    )

    assert "pyhton" in done.err
    quotas = json.loads(stalled("owners", "show", "ann", "--json").out)["quotas"]
    assert (quotas["max_running"], quotas["max_queued"]) == (None, 10)
    stalled("owners", "set", "ann", "--max-running", "default")
    assert stalled("owners", "list").out.splitlines()[1].split()[:3] == ["ann", "0/2", "0/10"]


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ("owners set", "--defaults"),
        ("owners set ann --max-running many", "max_running"),
        ("owners show nobody", "nobody"),
        ("owners delete nobody --yes", "nobody"),
        ("keys create ann --expires soon", "--expires"),
        ("keys adopt ann a-secret-key", "stdin"),
        ("keys revoke abcdef", "sandpool keys list"),
        ("jobs --since yesterday", "--since"),
        ("sessions close", "--owner"),
        ("usage --csv --json", "either"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(stalled, bare_fleet, args, why):
    done = stalled(*args.split())

    assert done.code != 0
    assert why in done.err
    assert "a-secret-key" not in done.err
    assert bare_fleet.client.owners() == []


def test_a_key_is_shown_once_and_revoked_by_the_start_of_its_id(stalled):
    key = stalled("keys", "create", "ann", "--expires", "90d", "--label", "backend").out.strip()
    (listed,) = json.loads(stalled("keys", "list", "--json").out)

    stalled("keys", "revoke", listed["id"][:6])

    table = stalled("keys", "list", "ann").out
    assert {listed["id"], "revoked", "backend"} <= set(table.split())
    assert key not in table + str(listed)


def test_a_key_to_adopt_is_read_from_stdin(stalled, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("a-key-from-the-environment\r\n"))

    assert "ann has adopted" in stalled("keys", "adopt", "ann").out


def test_a_customers_job_is_found_shown_and_deleted(stalled, bare_fleet):
    fields = {"files": {"data.csv": "1"}, "limits": {"memory_mb": 99}, "env": {"TOKEN": "hidden"}}
    job = bare_fleet.client.scoped("ann").submit("the_code()", **fields).id
    other = bare_fleet.client.scoped("bob").submit("").id

    table = stalled("jobs", "list", "--owner", "ann", "--since", "1h").out
    shown = stalled("jobs", "show", job[:8]).out

    assert (job in table, other in table) == (True, False)
    assert {"ann", "memory_mb=99", "data.csv", "TOKEN"} <= set(shown.split())
    assert "the_code" not in shown
    assert "hidden" not in shown
    assert "the_code()" in stalled("jobs", "show", job[:8], "--code").out
    assert {"ann", "bob"} <= set(stalled("status").out.split())
    assert "--status error" in stalled("jobs", "--failed").err
    assert stalled("jobs", "delete", job[:8]).code == 0
    assert [each.id for each in bare_fleet.client.jobs()] == [other]


def test_usage_in_a_spreadsheet_has_numbers_and_no_formula(stalled, bare_fleet):
    bare_fleet.client.scoped("@ann").submit("").cancel()

    row = list(csv.DictReader(io.StringIO(stalled("usage", "--csv").out)))[-1]

    assert (row["owner"], row["jobs"], row["cancelled"], row["ok"]) == ("'@ann", "1", "1", "0")
    assert json.loads(stalled("usage", "--json").out)[-1]["owner"] == "@ann"
    assert "1 cancelled" in stalled("usage", "--owner", "@ann").out


def test_an_owner_is_deleted_only_on_confirmation(stalled, bare_fleet):
    bare_fleet.client.scoped("ann").submit("")

    assert "--yes" in stalled("owners", "delete", "ann").err
    assert bare_fleet.client.jobs()
    assert stalled("owners", "delete", "ann", "--yes").code == 0
    assert bare_fleet.client.jobs() == bare_fleet.client.usage() == []


def test_sessions_are_listed_and_closed(sandpool, client):
    with client.scoped("listed").session() as session:
        (listed,) = json.loads(sandpool("sessions", "--owner", "listed", "--json").out)
        assert (listed["id"], listed["owner"]) == (session.id, "listed")

        assert sandpool("sessions", "close", session.id[:8]).out == "Closed 1 session.\n"

        assert session.id not in sandpool("sessions").out
