"""Text that UTF-8 cannot hold is an ordinary mistake, wherever it is given."""

import asyncio

import pytest

from sandpool import AsyncClient, NotFound
from tests.support.fleet import Fleet

FROM_A_SHELL = "a\udcff"
"""What Python makes of an argument with the byte 0xFF."""
FROM_JSON = "a\ud800"

LOOKUPS = {
    "result": lambda client, id: client.job(id).result(0),
    "status": lambda client, id: client.job(id).status(),
    "info": lambda client, id: client.job(id).info(),
    "job": lambda client, id: client.job(id).job(),
    "events": lambda client, id: list(client.job(id).events(0)),
    "cancel": lambda client, id: client.job(id).cancel(),
    "retry": lambda client, id: client.job(id).retry(),
    "batch": lambda client, id: client.batch(id).progress(),
    "batch wait": lambda client, id: client.batch(id).wait(0),
    "batch cancel": lambda client, id: client.batch(id).cancel(),
    "file": lambda client, id: client.file(id),
    "delete file": lambda client, id: client.delete_file(id),
    "session": lambda client, id: client.session(id=id),
}


@pytest.fixture(scope="module")
def idle_fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("surrogates"))
    yield fleet
    fleet.close()


@pytest.mark.parametrize("id", [FROM_A_SHELL, FROM_JSON], ids=ascii)
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_an_id_with_a_surrogate_is_not_found(idle_fleet, lookup, id):
    with pytest.raises(NotFound) as raised:
        LOOKUPS[lookup](idle_fleet.client, id)

    assert ascii(id) in str(raised.value)


def test_the_async_client_does_not_find_it_either(idle_fleet):
    async def look():
        async with AsyncClient(idle_fleet.redis.url) as client:
            await client.job(FROM_JSON).status()

    with pytest.raises(NotFound):
        asyncio.run(look())


def test_such_an_id_does_not_keep_others_from_being_cancelled(idle_fleet):
    job_id = idle_fleet.client.submit("1").id

    assert idle_fleet.client.cancel([FROM_JSON, job_id]) == 1


def test_the_command_says_that_there_is_no_such_job(idle_fleet):
    shown = idle_fleet.command("jobs", "show", FROM_A_SHELL)

    assert shown.returncode == 1
    assert shown.stderr.startswith(r"sandpool: There is no job 'a\udcff'; check the id")
