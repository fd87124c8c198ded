"""Stored keys on running servers: made, revoked, expired, adopted and guessed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import Fleet
from tests.support.server import Server, upload
from tests.support.waiting import eventually

FROM_THE_ENVIRONMENT = "a-key-from-the-environment"
PROMISED_S = 5


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Two servers of an installation without workers."""
    fleet = Fleet(tmp_path_factory.mktemp("keys"))
    keys = {"api_keys": FROM_THE_ENVIRONMENT}
    try:
        with Server(fleet, **keys) as first, Server(fleet, **keys) as second:
            yield first, second
    finally:
        fleet.close()


@pytest.fixture
def operator(servers):
    return servers[0].fleet.client


def submit(http):
    return http.post("/v1/jobs", json={"code": ""}).json()["id"]


def listed(http):
    return [job["id"] for job in http.get("/v1/jobs").json()["jobs"]]


def refusal(http):
    return eventually(
        lambda: (reply := http.get("/v1/files")).status_code == 401 and reply.text, PROMISED_S
    )


def test_an_owners_keys_share_its_data_on_every_server_until_each_is_revoked(servers, operator):
    old = operator.create_key("rotates")
    job = submit(servers[0].http(old.key))
    new = operator.create_key("rotates")

    operator.revoke_key(old.id)

    for server in servers:
        assert "revoked" in refusal(server.http(old.key))
        assert listed(server.http(new.key)) == [job]
        assert listed(server.http(operator.create_key("other").key)) == []
    assert f"owner=rotates key={old.id}" in servers[0].log
    assert old.key not in servers[0].log


def test_a_key_expires(servers, operator):
    key = operator.create_key("expires", expires_in_s=0.5).key

    assert "expired" in refusal(servers[0].http(key))


def test_revoking_a_key_ends_its_open_requests(servers, operator):
    made = operator.create_key("waits")
    http = servers[0].http(made.key)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.post, "/v1/jobs?wait=true&wait_s=60", json={"code": ""})
        eventually(lambda: operator.jobs(owner="waits"))

        operator.revoke_key(made.id)

        assert waiting.result(PROMISED_S).status_code == 401


def test_a_key_from_the_environment_keeps_its_data_through_adoption(servers, operator):
    old = servers[0].http(FROM_THE_ENVIRONMENT)
    job, file = submit(old), upload(old, b"kept")

    adopted = operator.adopt_key("adopter", FROM_THE_ENVIRONMENT)

    new = servers[1].http(operator.create_key("adopter").key)
    assert listed(old) == listed(new) == [job]
    assert new.get(f"/v1/files/{file}").content == b"kept"
    operator.revoke_key(adopted.id)
    assert "revoked" in refusal(old)


def test_wrong_keys_are_slowed_and_a_right_one_still_works(servers, operator):
    server = servers[1]
    guesser = server.http("sp_a-guess")

    eventually(lambda: guesser.get("/v1/files").is_error and "keeps sending" in server.log)

    assert guesser.get("/v1/files").status_code == 401
    assert server.http(operator.create_key("right").key).get("/v1/files").status_code == 200


def test_a_named_owner_reads_and_rotates_its_own_webhook_secret(servers, operator):
    http = servers[0].http(operator.create_key("hooked").key)

    first = http.get("/v1/webhook-secret").json()["secret"]
    second = http.post("/v1/webhook-secret/rotate").json()["secret"]

    assert second == operator.webhook_secret("hooked")
    assert len({first, second, operator.webhook_secret()}) == 3


def test_an_open_server_closes_once_a_key_is_made_and_stays_so_if_redis_is_emptied(bare_fleet):
    home = {"home": bare_fleet.folder / "home"}
    with Server(bare_fleet, **home) as server:
        keyless = server.http()
        assert keyless.get("/v1/webhook-secret").status_code == 404

        bare_fleet.client.create_key("first")

        assert "is needed" in refusal(keyless)
    bare_fleet.redis.client.flushall()
    with Server(bare_fleet, **home) as server:
        assert server.http().get("/v1/files").status_code == 401
