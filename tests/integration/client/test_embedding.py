"""The library inside other people's programs."""

import asyncio
import gc
import gzip
import hashlib
import json
import os
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandpool import AsyncClient, Client, DockerUnavailable, StartupError
from tests.support.fleet import containers_of
from tests.support.waiting import eventually, free_port, until_output

ROOT = Path(__file__).parents[3]
HUMANEVAL = ROOT.parent / "shared/data/HumanEval.jsonl.gz"


@pytest.fixture
def home(base_images, tmp_path, monkeypatch):
    """The state folder of embedded stacks, none of whose containers may outlive the test."""
    namespace = f"test-{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"
    monkeypatch.setenv("SANDPOOL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SANDPOOL_NAMESPACE", namespace)
    yield tmp_path / "home"
    eventually(lambda: not containers_of(namespace))


def python(*args, **options):
    argv = [sys.executable, *map(str, args)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=170, **options)


def processes_under(home):
    """Those that were started with this state folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if bytes(home) in path.read_bytes():
                found.append(path.parent.name)
        except OSError:
            continue
    return found


def test_importing_sandpool_loads_only_what_a_producer_needs():
    heavy = "{'celery', 'kombu', 'docker', 'sandpool_worker', 'fakeredis', 'typer', 'httpx'}"

    done = python(
        "-c", f"import sys, sandpool; sandpool.Client(); print({heavy} & set(sys.modules))"
    )

    assert done.stdout == "set()\n", done.stderr


def test_threads_share_one_client(client):
    with ThreadPoolExecutor(6) as threads:
        outputs = list(threads.map(lambda n: client.run(f"print({n})").stdout, range(6)))

    assert outputs == [f"{n}\n" for n in range(6)]


def test_a_connected_client_survives_gunicorns_preload(shared_fleet, tmp_path):
    (tmp_path / "web.py").write_text("""
from sandpool import Client
client = Client()
client.status()  # Connected before the fork.

def app(environ, start_response):
    start_response("200 OK", [])
    return [client.run("print(input())", stdin=environ["QUERY_STRING"]).stdout_bytes]
""")
    port = free_port()
    options = f"--preload --workers 3 --bind 127.0.0.1:{port} --no-control-socket web:app"
    argv = [sys.executable, "-m", "gunicorn", *options.split()]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(n):
        with opener.open(f"http://127.0.0.1:{port}/?{n}", timeout=60) as reply:
            return reply.read()

    server = subprocess.Popen(argv, cwd=tmp_path, env=shared_fleet.env(), stderr=subprocess.PIPE)
    with server, ThreadPoolExecutor(3) as threads:
        try:
            assert any(b"Listening" in line for line in server.stderr)
            assert list(threads.map(get, range(6))) == [b"%d\n" % n for n in range(6)]
        finally:
            server.terminate()


def test_a_client_works_beside_the_users_own_celery_app_on_the_same_redis(shared_fleet):
    program = """
import os, celery, redis
from sandpool import Client

app = celery.Celery("shop")
@app.task
def email(): pass

email.delay()
print(Client().run("print(42)").stdout.strip(), celery.current_app.main)
print([name for name in app.tasks if "sandpool" in name])
print(redis.Redis.from_url(os.environ["CELERY_BROKER_URL"]).llen("celery"))
"""
    env = shared_fleet.env() | {"CELERY_BROKER_URL": shared_fleet.redis.url}

    done = python("-c", program, env=env)

    assert done.stdout == "42 shop\n[]\n1\n", done.stderr


def test_a_local_stack_is_private_and_leaves_nothing(home, monkeypatch):
    monkeypatch.setenv("SANDPOOL_REDIS_URL", f"redis://127.0.0.1:{free_port()}")

    with Client.local(slots=1) as client:
        result = client.run("open('a', 'w').write('still here')")
        until_output(client.submit("import time; print('on'); time.sleep(120)"), "on")
        assert (home / "run").stat().st_mode & 0o077 == 0

    assert containers_of(os.environ["SANDPOOL_NAMESPACE"]) == []
    assert result.files["a"].read_text() == "still here"
    with pytest.raises(StartupError, match="is closed"):
        client.run("pass")
    del client, result
    gc.collect()
    assert list((home / "run").iterdir()) == []
    eventually(lambda: not processes_under(home))


def test_a_local_stack_ends_with_a_parent_that_is_killed(home):
    program = """
import os
from sandpool import Client
next(e for e in Client.local().submit("print(1)\\nwhile 1: pass").events() if e.text)
os.kill(os.getpid(), 9)
"""

    assert python("-c", program).returncode == -9

    eventually(lambda: not processes_under(home), 60)


def test_an_async_local_stack_starts_on_first_use(home):
    async def use():
        async with AsyncClient.local() as client:
            return await client.run("print(6 * 7)")

    assert asyncio.run(use()).stdout == "42\n"


def test_a_local_stack_without_docker_raises_one_sentence(home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{home}/none.sock")
        with pytest.raises(DockerUnavailable, match=r"^Docker does not answer at .*; install"):
            Client.local()

    eventually(lambda: not processes_under(home))


def test_the_demo_reads_a_file_and_writes_one(home):
    done = python(ROOT / "examples/demo.py")

    assert "15 units in 2 shops\ntotals.csv:\nnorth,9\nsouth,6\n" in done.stdout, done.stderr
    assert "ends as memory_limit" in done.stdout


def test_the_humaneval_example_counts_the_programs_that_pass(home, tmp_path):
    task = {"prompt": "def f():\n", "test": "def check(f): assert f()", "entry_point": "f"}
    tasks = [task | {"task_id": f"T/{n}", "canonical_solution": f"    return {n}"} for n in (0, 1)]
    (tmp_path / "two.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, tasks)).encode()))

    done = python(ROOT / "examples/humaneval.py", tmp_path / "two.gz")

    assert done.stdout.startswith("T/0: Exited with code 1"), done.stdout + done.stderr
    assert "1 of 2 ok" in done.stdout


@pytest.mark.skipif(not HUMANEVAL.exists(), reason="The HumanEval data set is not shipped.")
def test_all_humaneval_reference_programs_come_back_ok(home):
    assert len(gzip.decompress(HUMANEVAL.read_bytes()).splitlines()) == 164

    done = python(ROOT / "examples/humaneval.py", HUMANEVAL)

    assert done.stdout.startswith("164 of 164 ok"), done.stdout + done.stderr
