"""Judge0's own package, and plain HTTP, against a real server."""

import base64
import json
import re
import uuid

import judge0
import pytest
from judge0 import File, Filesystem, Status, Submission

from tests.support.manual import code_blocks
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

ONE, MANY = "/judge0/submissions", "/judge0/submissions/batch"
DEFAULT_FIELDS = {"token", "status", "stdout", "stderr", "compile_output", "message"}
DEFAULT_FIELDS |= {"time", "memory"}
SLOW = {"cpu_time_limit": 15, "wall_time_limit": 20}


@pytest.fixture(autouse=True)
def _never_the_public_service(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("The package was left to choose its own server.")

    monkeypatch.setattr(judge0, "_get_implicit_client", refuse)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def sdk(server, new_key):
    return judge0.Client(f"{server.url}/judge0", {"X-Auth-Token": new_key()})


class PutReceiver(Receiver):
    """Takes nothing but PUT."""

    def __init__(self):
        super().__init__()
        handler = self._server.RequestHandlerClass
        handler.do_PUT = handler.do_POST
        del handler.do_POST, handler.do_GET


@pytest.fixture
def receiver():
    yield (receiver := PutReceiver())
    receiver.close()


def written(language, code, **fields):
    return Submission(language=language, source_code=code, **{**SLOW, **fields})


def run_all(sdk, **submissions):
    done = judge0.run(client=sdk, submissions=list(submissions.values()))
    return dict(zip(submissions, done, strict=True))


def zipped(**files):
    named = [File(name=name.replace("_", "."), content=text) for name, text in files.items()]
    return Filesystem(content=named)


def python(code="print(1)", **fields):
    return {"language_id": 71, "source_code": code, **fields}


def decoded(text):
    return base64.b64decode(text).decode()


def test_the_example_of_the_page_runs(server, new_key, monkeypatch):
    (example,) = code_blocks("docs/reference/judge0.md", "python")
    assert example.count("http://127.0.0.1:8000") == 1
    monkeypatch.setenv("KEY", new_key())

    exec(example.replace("http://127.0.0.1:8000", server.url), names := {})

    assert names["result"].stdout == "42\n"


def test_the_package_reads_every_information_route(sdk, api):
    config = api.get("/judge0/config_info").json()
    (queue,) = api.get("/judge0/workers").json()

    usual = [46, 48, 49, 50, 52, 53, 54, 62, 63, 71, 89]
    optional = [51, 60, 61, 64, 68, 72, 73, 74, 78, 80, 82, 85]
    assert [each.id for each in sdk.languages] == sorted(usual + optional)
    assert (sdk.version, sdk.config.max_memory_limit, len(config)) == ("1.13.1", 512_000, 39)
    assert [each["id"] for each in sdk.get_statuses()] == list(Status)
    assert (sdk.get_language(50).source_file, sdk.get_language(71).compile_cmd) == ("main.c", None)
    assert api.get("/judge0/languages/all").json()[0]["is_archived"] is False
    assert api.get("/judge0/languages/75").status_code == 404
    assert (queue["available"], queue["paused"]) == (4, 0)


def test_a_submission_comes_back_whole_through_the_package(sdk):
    code = "import sys\nprint(sys.stdin.read(), sys.argv[1:], open('in.txt').read())\nexit('é!')"
    stdin = "a long line\n" * 4000
    given = {"command_line_arguments": "a 'b c' $HOME", "additional_files": zipped(in_txt="zip")}

    done = judge0.run(
        client=sdk,
        submissions=written(judge0.PYTHON, code, stdin=stdin, memory_limit=64_000, **given),
    )

    assert (done.stdout, done.stderr) == (f"{stdin} ['a', 'b c', '$HOME'] zip\n", "é!\n")
    assert (done.status, done.exit_code) == (Status.RUNTIME_ERROR_NZEC, 1)
    assert decoded(done.message) == "Exited with error status 1"
    assert (done.source_code, done.stdin, done.expected_output) == (code, stdin, None)
    assert (done.memory_limit, done.stack_limit, done.cpu_time_limit) == (64_000, 64_000, 15)
    assert min(done.time, done.wall_time, done.memory) > 0
    assert done.created_at <= done.finished_at


def test_each_way_to_end_has_its_status(sdk):
    done = run_all(
        sdk,
        right=written(judge0.BASH, "echo 'a  '; echo", expected_output="a", number_of_runs=2),
        wrong=written(judge0.BASH, "echo ' a'", expected_output="a"),
        slow=written(judge0.BASH, "while :; do :; done", cpu_time_limit=0.1),
        hungry=written(judge0.PYTHON, "x = b'x' * 2**28", memory_limit=32_000),
        loud=written(judge0.BASH, "seq 1000", max_file_size=1),
        large=written(judge0.BASH, "exec head -c 1025 /dev/zero > f", max_file_size=1),
        merged=written(
            judge0.BASH,
            "ulimit -s; ulimit -f >&2; echo end",
            redirect_stderr_to_stdout=True,
            stack_limit=100_000,
        ),
    )

    statuses = {name: each.status for name, each in done.items()}
    assert statuses == {
        "right": 3,
        "wrong": 4,
        "slow": 5,
        "hungry": 11,
        "loud": 8,
        "large": 8,
        "merged": 3,
    }
    assert decoded(done["hungry"].message).startswith("Exited with error status 137: out of memory")
    assert (done["merged"].stdout, done["merged"].stderr) == ("100000\n1024\nend\n", None)
    assert done["right"].expected_output == "a"


def test_every_compiled_language_runs_with_its_options(sdk, full_client):
    deep = "int f(int n) { volatile char a[1000]; a[0] = 0; return n ? f(n - 1) + a[0] : 0; }"
    java = "public class Main { public static void main(String[] a) { System.out.print(42); } }"
    source = '#include <stdio.h>\nint main() { printf("%d", N); }'
    everything = "#include <bits/stdc++.h>\nusing namespace std;\n"
    older = everything + "int numbers = 42; int main() { cout << numbers; }"
    newer = everything + 'int main() { cout << format("{}", 42); }'

    done = run_all(
        sdk,
        c=written(
            judge0.C,
            '#include <stdio.h>\nint f(int);\nint main() { printf("%d", N + f(30000)); }',
            compiler_options="-DN=42 deep.c",
            additional_files=zipped(deep_c=deep, main_c="never compiled"),
        ),
        cpp=written(judge0.CPP, source, compiler_options="-std=c++11 '-DN=6 * 7'"),
        cpp17=written(judge0.CPP, older),
        cpp23=written(judge0.CPP, newer),
        java=written(judge0.JAVA, java, compiler_options="-g -Xlint:all"),
        javascript=written(judge0.JAVASCRIPT, "process.stdout.write('42')"),
        scripts=written(
            judge0.MULTI_FILE,
            "",
            additional_files=zipped(compile="gcc -DN=42 a.c", run="./a.out", a_c=source),
        ),
        warned=written(judge0.C, f'#warning "mind the gap"\n{source}', compiler_options="-DN=42"),
        broken=written(judge0.MULTI_FILE, "", additional_files=zipped(compile="nope", run=":")),
        crash=written(judge0.C, "int main() { return *(volatile int *)0; }"),
    )

    broken, crash = done.pop("broken"), done.pop("crash")
    assert {name: (each.status, each.stdout) for name, each in done.items()} == dict.fromkeys(
        done, (Status.ACCEPTED, "42")
    )
    assert "mind the gap" in done["warned"].compile_output
    assert done["cpp"].compile_output is None
    assert (broken.status, broken.time) == (Status.COMPILATION_ERROR, None)
    assert "nope: command not found" in broken.compile_output
    assert (crash.status, crash.exit_signal) == (Status.RUNTIME_ERROR_SIGSEGV, 11)


def test_waiting_gives_the_default_fields_as_text(api):
    response = api.post(f"{ONE}/?base64_encoded=false&wait=true", data=python(stdin=""))
    shown = response.json()

    assert (response.status_code, set(shown)) == (201, DEFAULT_FIELDS)
    assert (shown["stdout"], shown["stderr"], shown["message"]) == ("1\n", None, None)
    assert shown["status"] == {"id": 3, "description": "Accepted"}
    assert re.fullmatch(r"\d+\.\d{3}", shown["time"])
    assert uuid.UUID(shown["token"]).version == 4


def test_output_that_is_not_utf_8_needs_base64(api):
    waited = api.post(f"{ONE}?wait=true", json=python("import os; os.write(1, b'\\xff')"))
    path = f"{ONE}/{waited.json()['token']}"

    assert (waited.status_code, set(waited.json())) == (201, {"error", "token"})
    assert (api.get(path).status_code, api.get(f"{path}?fields=status_id").status_code) == (
        400,
        200,
    )
    assert api.get(f"{path}?base64_encoded=true&fields=stdout").json() == {"stdout": "/w=="}


def test_a_batch_answers_for_each_in_order(stalled):
    private = python(callback_url="http://127.0.0.1:1/")
    bodies = [python(), {"language_id": 1, "source_code": "x"}, python("2")]

    for last in ([], [private]):
        response = stalled.post(MANY, json={"submissions": bodies + last})
        first, unknown, second, *rest = response.json()
        query = {"tokens": f"{second['token']},x,{first['token']}", "fields": "source_code"}

        assert response.status_code == 201
        assert unknown == {"language_id": ["language with id 1 doesn't exist"]}
        assert ["SANDPOOL_WEBHOOK_ALLOW" in each["callback_url"][0] for each in rest] == [
            True
        ] * len(last)
        assert stalled.get(MANY, params=query).json() == {
            "submissions": [{"source_code": "2"}, None, {"source_code": "print(1)"}]
        }
    assert stalled.get(ONE).json()["meta"]["total_count"] == 4


def test_errors_have_judge0s_form(stalled):
    def answer(method, path, **options):
        response = stalled.request(method, path, **options)
        return response.status_code, response.json()

    assert answer("POST", ONE, json={}) == (422, {"language_id": ["can't be blank"]})
    assert answer("POST", MANY, json={"submissions": [python(" ")]}) == (
        422,
        [{"source_code": ["can't be blank"]}],
    )
    assert answer("POST", f"{ONE}?fields=x", json=python()) == (
        400,
        {"error": "invalid fields: [x]"},
    )
    assert answer("DELETE", f"{ONE}/x") == (400, {"error": "delete not allowed"})
    for status, body in (
        answer("POST", ONE, content="[", headers={"content-type": "application/json"}),
        answer("POST", MANY, json={"submissions": []}),
        answer("POST", MANY, json={"submissions": [python()] * 21}),
        answer("GET", MANY),
        answer("GET", f"{ONE}?page=0"),
    ):
        assert (status, set(body)) == (400, {"error"})
    assert stalled.get("/v1/jobs").json() == {"jobs": [], "next_cursor": None}


def test_a_full_queue_takes_none_of_a_batch(stalled):
    batch = stalled.post("/v1/batches", json={"jobs": [{"code": ""}] * 499}).json()

    response = stalled.post(MANY, json={"submissions": [python()] * 2})

    assert (response.status_code, response.json()) == (503, {"error": "queue is full"})
    assert stalled.get(ONE).json()["submissions"] == []
    stalled.post(f"/v1/batches/{batch['id']}/cancel")


def test_a_list_has_pages_and_only_submissions(stalled):
    tokens = [stalled.post(ONE, json=python()).json()["token"] for _ in range(3)]
    native = stalled.post("/v1/jobs", json={"code": "", "metadata": {"judge0": [1]}}).json()["id"]
    stalled.post(f"/v1/jobs/{tokens[0]}/cancel")

    pages = [stalled.get(ONE, params={"page": n, "per_page": 2}).json() for n in (1, 2)]

    listed = {each["token"]: each["status"]["id"] for page in pages for each in page["submissions"]}
    assert listed == dict(zip(tokens, (13, 1, 1), strict=True))
    assert pages[1]["meta"] == {
        "current_page": 2,
        "next_page": None,
        "prev_page": 1,
        "total_pages": 2,
        "total_count": 3,
    }
    assert stalled.get(f"{ONE}/{native}").status_code == 404


def test_a_key_is_needed_and_reaches_only_its_own(stalled_server, new_key):
    http, mine, other = stalled_server.http(), new_key(), {"X-Auth-Token": new_key()}
    token = http.post(ONE, json=python(), params={"X-Auth-Token": mine}).json()["token"]

    assert http.get(f"{ONE}/{token}", headers={"X-Auth-Token": mine}).status_code == 200
    assert http.get(f"{ONE}/{token}?fields=*", headers=other).status_code == 404
    assert http.get(f"{MANY}?tokens={token}", headers=other).json() == {"submissions": [None]}
    assert http.get(ONE, headers=other).json()["submissions"] == []
    for headers in ({}, {"X-Auth-Token": "wrong"}):
        refused = http.get("/judge0/about", headers=headers)
        assert (refused.status_code, refused.content) == (401, b"")


def test_a_worker_puts_the_callback_once_whatever_the_answer(own_server, new_key, receiver):
    key = new_key()
    sdk = judge0.Client(f"{own_server.url}/judge0", {"X-Auth-Token": key})
    given = {"callback_url": receiver.url("/done", 500), "expected_output": "?"}
    submission = written(judge0.PYTHON, "print('x' * 50_000)", **given)

    token = judge0.async_run(client=sdk, submissions=submission).token

    sent, http = json.loads(receiver.next("/done").body), own_server.http(key)
    assert sent == http.get(f"{ONE}/{token}?base64_encoded=true").json()
    assert (decoded(sent["stdout"]), sent["status"]["id"]) == ("x" * 50_000 + "\n", 4)
    handle = own_server.fleet.client.job(token)
    eventually(lambda: handle.info().webhook.deliveries)
    assert handle.info().webhook.state == "abandoned"
