"""The function-calling tool, in a real session."""

import asyncio
import json
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandpool import Limits, SessionLost, SessionRefused
from sandpool.agents import AsyncCodeTool, CodeTool
from sandpool.agents.images import measure
from tests.support.agents import SALES, async_client, png
from tests.support.manual import code_blocks
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]


@pytest.fixture
def tool(client):
    limits = Limits(memory_mb=64, disk_mb=5, processes=12, output_bytes=200_000)
    with CodeTool(client, runtime="python", limits=limits, files={"sales.csv": SALES}) as tool:
        yield tool


def test_calls_share_one_session_which_ends_with_the_tool(tool, client):
    first = tool.call('{"code": "rows = open(\'sales.csv\').readlines()\nn = len(rows)"}')
    second = tool.call({"code": "print(n, file=open('n.txt', 'w')); n", "timeout_s": None})
    shell = tool.call({"code": "cat n.txt; echo oops >&2; false", "language": "bash"})
    session_id = tool.session().id
    tool.close()

    assert (first.text, first.is_error) == ("It ran without error, and printed nothing.", False)
    assert second.text == "4\n\nNew or changed files: n.txt (2 bytes)."
    assert second.result.files["n.txt"].read() == b"4\n"
    assert (shell.text, shell.is_error) == ("4\n\nstderr:\noops\n\nExited with code 1.", True)
    with pytest.raises(SessionLost, match="closed"):
        client.session(id=session_id)


def test_each_limit_is_put_in_words_with_a_remedy(tool):
    threads = "import threading as t\nfor _ in range(20): t.Timer(60, id).start()"
    expected = [
        ("time.sleep(60)", 2, r"after 2 s.*state is kept.*larger timeout_s"),
        ("pass", 9999, r"timeout_s is 9999, over the ceiling of 300"),
        ("for n in range(99999): print(n)", 30, r"^0\n1\n.*left out.*not the end of the output"),
        ("open('/tmp/big', 'wb').write(bytes(9 << 20))", 30, r"5 MB of disk.*Delete files"),
        (threads, 30, r"12 processes.*Start fewer"),
        ("data = b'x' * 10**9", 30, r"64 MB of memory.*variables were lost.*Use less memory"),
    ]

    tool.call({"code": "import time"})  # An interpreter that is starting has no state to keep.
    for code, timeout_s, words in expected:
        reply = tool.call({"code": code, "timeout_s": timeout_s})

        assert re.search(words, reply.text, re.DOTALL), reply.text
        assert len(reply.text) < 10_600
        assert reply.is_error == ("left out" not in words)


def test_a_lost_session_is_reopened_and_the_model_is_told_once(tool):
    tool.call({"code": "kept = 1; open('made', 'w')"})
    tool.session().close()
    tool.session()  # The application may be the first to find out.

    told = tool.call({"code": "import os; os.listdir(), 'kept' in dir()"})

    assert told.text == (
        "The earlier session ended, since it was closed. This call is in a new session: variables, "
        "imports and files are gone, except that sales.csv came back.\n\n(['sales.csv'], False)"
    )
    assert not told.is_error
    assert tool.call({"code": "1"}).text == "1"


def test_a_call_that_loses_its_session_is_not_repeated(tool):
    session = tool.session()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(tool.call, {"code": "import time; time.sleep(60)"})
        eventually(lambda: session.info().busy)
        session.close()

    assert running.result().is_error
    assert "may have run in part, and was not repeated" in running.result().text
    assert tool.call({"code": "1"}).text == "1"


def test_our_own_failure_is_raised_and_not_told_to_the_model(bare_fleet):
    with pytest.raises(SessionRefused, match="No worker is running"):
        CodeTool(bare_fleet.client).call({"code": "1"})


def test_async_calls_run_in_order_and_a_cancelled_one_is_reported(shared_fleet):
    async def use():
        async with (
            async_client(shared_fleet) as client,
            AsyncCodeTool(client, runtime="python") as tool,
        ):
            codes = ["seen = []", *(f"seen.append({n})" for n in range(5))]
            await asyncio.gather(*(tool.call({"code": code}) for code in codes))
            session = await tool.session()
            slow = {"code": "import time; time.sleep(300)", "timeout_s": 300}
            running = asyncio.create_task(tool.call(slow))
            waiting = asyncio.create_task(tool.call({"code": "seen.clear()"}))
            while not ((await session.info()).busy or running.done()):
                pass
            waiting.cancel()
            running.cancel()
            return await tool.call({"code": "seen"})

    assert asyncio.run(use()).text == (
        "An earlier call was broken off before its reply, and may have run in part or in full."
        "\n\n[0, 1, 2, 3, 4]"
    )


def test_images_are_bounded_in_number_and_size_and_never_damaged(full_client, monkeypatch):
    monkeypatch.setattr("sandpool.agents.images._SHRINKS_WITHIN_S", 60)  # A container must start.
    code = """
import matplotlib.pyplot as plt, numpy, shutil
from PIL import Image
open("a-cut.png", "wb").write(open("given", "rb").read()[:40])
Image.fromarray(numpy.random.randint(0, 255, (600, 600, 3), "uint8")).save("b-heavy.png")
Image.new("RGB", (30, 20)).save("c-9.jpg")
Image.new("RGB", (4000, 100)).save("c-10.png")
shutil.copy("given", "d.png")
"""
    with CodeTool(full_client, files={"given": png()}) as tool:
        reply = tool.call({"code": code})

    assert [measure(image.data) for image in reply.images] == [
        *[("image/jpeg", 600, 600), ("image/jpeg", 30, 20), ("image/png", 1568, 39)]
    ]
    assert max(len(image.data) for image in reply.images) <= 700_000
    assert "Images, in order: b-heavy.png, c-9.jpg, c-10.png." in reply.text
    assert "Could not be shown: a-cut.png." in reply.text
    assert "a call shows 4 images: d.png." in reply.text


def test_the_example_and_the_manual_run(full_client, shared_fleet, monkeypatch, capsys):
    example = runpy.run_path(str(ROOT / "examples/agent_tool.py"))
    page = "docs/how-to/agent.md"
    (configuration,) = code_blocks(page, "json")
    for name, value in shared_fleet.env().items():
        monkeypatch.setenv(name, value)

    example["converse"](full_client)
    exec(code_blocks(page, "python")[0], {})

    assert "figure-1.png, image/png" in capsys.readouterr().out
    assert json.loads(configuration)["mcpServers"]["sandpool"]["args"][:2] == ["mcp", "--root"]


def test_only_the_server_loads_the_mcp_sdk_and_says_how_to_get_it():
    program = """
import importlib.metadata as metadata, sys
real = metadata.version
metadata.version = lambda name: real("not-installed" if name == "mcp" else name)
import sandpool.agents, sandpool.cli
sandpool.cli.make_app()
assert not {"mcp", "mcp_types"} & set(sys.modules)
sys.argv = ["sandpool", "mcp"]
sandpool.cli.main()
"""

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"sandpool: [^\n.]*pip install 'sandpool\[mcp\]'`\.\n", done.stderr)
