"""The library's keys and webhook secrets, on a real Redis."""

import hashlib
from datetime import UTC, datetime, timedelta

import pytest

from sandpool import ConfigError, NotFound
from sandpool.models.key import KeyOptions, digest_of
from sandpool.store import keys, webhook_secrets
from sandpool.store.connection import Connection
from tests.support.waiting import eventually


@pytest.fixture
def client(bare_fleet):
    return bare_fleet.client


@pytest.fixture
def run(bare_fleet):
    connection = Connection(bare_fleet.settings)
    yield connection.run
    connection.close()


def ids(found):
    return [key.id for key in found]


def test_a_key_is_shown_once_and_stored_as_a_digest(client, bare_fleet):
    made = client.create_key("acme", label="backend")

    logs = (bare_fleet.folder / "redis").rglob("*.aof")
    written = b"".join(log.read_bytes() for log in logs).decode(errors="replace")
    digest = hashlib.sha256(made.key.encode()).hexdigest()

    assert (made.id, made.owner, made.label, made.state) == (
        digest[:16],
        "acme",
        "backend",
        "active",
    )
    assert digest in written
    assert made.key not in written + repr(made) + client.keys()[0].model_dump_json()
    assert [owner.name for owner in client.owners()] == ["acme"]


def test_an_owner_has_several_keys_that_expire_or_are_revoked_apart(client):
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0)
    lasting = client.create_key("acme", expires_at=tomorrow)
    brief, leaked = client.create_key("acme", expires_in_s=0.001), client.create_key("acme")
    other = client.create_key("globex")

    revoked = client.revoke_key(leaked.id)

    states = {lasting.id: "active", brief.id: "expired", leaked.id: "revoked"}
    eventually(lambda: {key.id: key.state for key in client.keys("acme")} == states)
    assert lasting.expires_at == tomorrow
    assert client.revoke_key(leaked.id) == revoked
    assert set(ids(client.keys())) == {*states, other.id}


@pytest.mark.parametrize(
    ("owner", "options", "message"),
    [
        ("a b", {}, "ASCII letters"),
        ("key-" + "0" * 32, {}, "adopt"),
        ("acme", {"label": "x" * 201}, "label"),
        ("acme", {"expires_in_s": 0}, "expires_in_s"),
        ("acme", {"expires_in_s": float("nan")}, "expires_in_s"),
        ("acme", {"expires_at": datetime(2999, 1, 1)}, "timezone"),
        ("acme", {"expires_at": datetime(2001, 1, 1, tzinfo=UTC)}, "has passed"),
        ("acme", {"expires_at": datetime(2999, 1, 1, tzinfo=UTC), "expires_in_s": 1}, "not both"),
    ],
)
def test_a_bad_key_is_refused_and_leaves_nothing(client, owner, options, message):
    with pytest.raises(ConfigError, match=message):
        client.create_key(owner, **options)

    assert (client.keys(), client.owners()) == ([], [])


def test_a_key_given_in_the_wrong_place_is_not_repeated(client):
    key = client.create_key("acme").key

    for mistake in (client.revoke_key, client.create_key):
        with pytest.raises(ConfigError) as raised:
            mistake(key)
        assert key not in str(raised.value)
    with pytest.raises(NotFound, match="keys list"):
        client.revoke_key("0" * 16)


def test_a_scoped_client_lists_its_own_keys_and_changes_none(client):
    own, other = client.create_key("acme"), client.create_key("globex")
    acme = client.scoped("acme")

    assert (ids(acme.keys()), acme.keys("globex")) == ([own.id], [])
    for forbidden in (
        lambda: acme.create_key("acme"),
        lambda: acme.revoke_key(other.id),
        lambda: acme.webhook_secret("globex"),
        lambda: acme.rotate_webhook_secret("globex"),
    ):
        with pytest.raises(ConfigError, match="scoped client cannot"):
            forbidden()


def test_the_log_of_changes_pages_and_then_gives_only_what_is_new(client, run):
    digests = [digest_of(str(number)) for number in range(1100)]
    for digest in digests:
        run(keys.create(digest, "acme", KeyOptions()))

    pages = [run(keys.changes(""))]
    while pages[-1].more:
        pages.append(run(keys.changes(pages[-1].cursor)))
    idle = run(keys.changes(pages[-1].cursor))
    client.revoke_key(digests[7][:16])
    (changed,) = run(keys.changes(idle.cursor)).entries

    assert [entry.sha256 for page in pages for entry in page.entries] == digests
    assert [page.from_start for page in (*pages, idle)] == [True, False, False, False]
    assert (idle.entries, changed.sha256, changed.revoked) == ([], digests[7], True)
    assert len(client.keys("acme")) == 1100


def test_only_a_named_owner_has_a_webhook_secret_of_its_own(client):
    shared = client.webhook_secret()
    client.set_owner("acme")
    client.create_key("globex")

    acme, globex = client.webhook_secret("acme"), client.webhook_secret("globex")

    assert len({shared, acme, globex}) == 3
    assert client.scoped("acme").webhook_secret() == acme
    assert client.scoped("unnamed").webhook_secret() == shared
    for ask in (client.webhook_secret, client.rotate_webhook_secret):
        with pytest.raises(NotFound, match="not a named owner"):
            ask("unnamed")
    with pytest.raises(ConfigError, match="SANDPOOL_WEBHOOK_SECRET"):
        client.rotate_webhook_secret()


def test_a_replaced_secret_signs_until_its_overlap_ends(client, run, bare_fleet):
    def signing(owner):
        return run(webhook_secrets.signing(bare_fleet.settings, owner))

    client.set_owner("acme")
    first = client.webhook_secret("acme")
    assert (signing("acme"), signing("")) == ([first], [client.webhook_secret()])

    second = client.scoped("acme").rotate_webhook_secret()
    assert signing("acme") == [second, first]

    third = client.rotate_webhook_secret("acme", overlap_s=0)
    assert signing("acme") == [third] == [client.webhook_secret("acme")]
