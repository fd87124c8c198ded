"""Text that UTF-8 cannot hold is an ordinary mistake, wherever it is given."""

import asyncio
import sys
from pathlib import Path

import pytest

from sandpool import AsyncClient, Case, Client, ConfigError, InvalidJob, NotFound
from sandpool.agents.arguments import ToolError
from sandpool.agents.mcp.host_files import SharedFolder
from sandpool.grading import GradingError, InvalidEval, evaluate, grade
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

LOCAL_PATHS = {
    "a job's file": (InvalidJob, lambda client, path: client.submit("1", files={"a": path})),
    "a case's input": (InvalidJob, lambda client, path: Case(stdin=path)),
    "an upload": (InvalidJob, lambda client, path: client.upload(path, "a")),
    "a blob store": (ConfigError, lambda client, path: Client(blob_url=path)),
    "runtimes": (ConfigError, lambda client, path: Client.local(runtimes=path)),
    "an assignment": (GradingError, lambda client, path: grade(path, "a", "b", client=client)),
    "problems": (InvalidEval, lambda client, path: evaluate("a", path, client=client)),
    "an agent's file": (
        ToolError,
        lambda client, path: SharedFolder(Path.cwd()).relative(str(path)),
    ),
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


@pytest.mark.parametrize("name", [FROM_JSON, "a\0"], ids=ascii)
@pytest.mark.parametrize("use", LOCAL_PATHS)
def test_a_local_path_that_no_file_can_have_is_refused(idle_fleet, use, name):
    error, call = LOCAL_PATHS[use]

    with pytest.raises(error, match="holds a NUL"):
        call(idle_fleet.client, Path(name))


def test_a_session_refuses_such_paths_on_either_side(client, tmp_path):
    with client.session() as session:
        for call in (
            lambda: session.upload(FROM_JSON, "a"),
            lambda: session.download("", FROM_JSON),
            lambda: session.write(FROM_JSON, ""),
            lambda: session.list(FROM_JSON),
            lambda: session.download(FROM_JSON, tmp_path),
        ):
            with pytest.raises(InvalidJob, match=r"a\\ud800"):
                call()


@pytest.mark.skipif(sys.platform != "linux", reason="Other file systems refuse the name.")
def test_a_local_file_whose_name_is_not_utf8_can_still_be_read(idle_fleet, tmp_path):
    (tmp_path / FROM_A_SHELL).write_bytes(b"42")

    assert idle_fleet.client.upload(tmp_path / FROM_A_SHELL, "a").read() == b"42"
