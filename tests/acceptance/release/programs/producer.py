"""A user's program. `submit` prints the ids of new work, and `read IDS` what became of it."""

import hashlib
import json
import sys

from sandpool import Case, Checker, Client, Job, Limits

LARGE = "é" * 50_000
COPY = "import sys; open('out', 'w').write(open('in').read()); print(sys.stdin.read(), end='')"
ACCEPTS_EVEN = Checker(code="raise SystemExit(43 if int(input()) % 2 else 42)")


def submit(client, key):
    upload = client.upload(LARGE, "large.txt")
    cases = [Case(stdin="2", expected="2"), *(Case(stdin=n, compare=ACCEPTS_EVEN) for n in "34")]
    jobs = {
        "files": Job(code=COPY, stdin=LARGE, files={"in": upload}, metadata={"order": 17}),
        "cases": Job(code="print(input())", cases=cases),
        "limit": Job(code="while True: pass", limits=Limits(cpu_s=0.1)),
    }
    ids = {name: client.submit(job, idempotency_key=key + name).id for name, job in jobs.items()}
    batch = client.submit_batch(["print(1)", "1 / 0"], idempotency_key=key)
    return {"jobs": ids, "batch": batch.id, "upload": upload.id}


def digest(data):
    return hashlib.sha256(data).hexdigest()


def read_job(handle):
    result, job = handle.result(120), handle.job()
    return {
        "result": result.model_dump(mode="json"),
        "files": {path: digest(file.read()) for path, file in result.files.items()},
        "events": list(dict.fromkeys(event.type for event in handle.events())),
        "info": handle.info().model_dump(mode="json"),
        "job": [job.code, list(job.files), len(job.cases), job.metadata],
    }


def read(client, ids):
    batch = client.batch(ids["batch"])
    return {
        "jobs": {name: read_job(client.job(id)) for name, id in ids["jobs"].items()},
        "batch": batch.wait(120).model_dump(mode="json"),
        "upload": digest(client.file(ids["upload"]).read()),
    }


def use_a_session(client, _):
    with client.session() as session:
        session.write("in", LARGE)
        session.run("text = open('in').read()")
        return [session.run("len(text)").stdout, session.shell("ls").stdout]


with Client() as shared:
    action = {"submit": submit, "read": read, "session": use_a_session}[sys.argv[1]]
    print(json.dumps(action(shared.scoped("ann"), json.loads(sys.argv[2]))))
