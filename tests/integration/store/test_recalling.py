"""A job's record gives the job back, and keeps the format of its webhook."""

import pytest

from sandpool import Case, Checker, InvalidJob, Job, Limits, NotFound
from sandpool.store import webhooks

HOOK = "http://127.0.0.1:1/never-sent"
CALLBACK = {"webhook_url": HOOK, "webhook_format": "judge0"}


@pytest.fixture
def lenient(store):
    """Its jobs may have a webhook on loopback. No worker is there to send one."""
    transport = store.client._transport
    transport.settings = transport.settings.model_copy(update={"webhook_allow": "127.0.0.1"})
    return store


def test_a_job_is_read_back_as_it_was_given(lenient):
    large, checker = b"x" * 100_000, Checker(code="exit(42)", args=["-v"])
    cases = [Case(name="a", stdin=large, compare=checker), Case(name="b", stdin=b"", code="é")]
    given = Job(
        code="int main;",
        runtime="c",
        compile_args=["-O0"],
        files={"a": b"small"},
        stack_kb=64,
        max_file_kb=1,
        merge_stderr=True,
        metadata={"n": 1},
        **CALLBACK,
        limits=Limits(memory_mb=64),
        cases=cases,
    )

    job = lenient.client.submit(given).job()

    filled_in = {"limits", "cases", "stdin"}
    assert job.model_dump(exclude=filled_in) == given.model_dump(exclude=filled_in)
    assert (job.limits.memory_mb, job.cases[0].stdin.read(), job.cases[1]) == (64, large, cases[1])
    assert (job.cases[0].compare.code, job.cases[0].compare.args) == ("exit(42)", ["-v"])


def test_another_owner_cannot_read_it_back(store):
    job_id = store.client.scoped("ann").submit("secret").id

    with pytest.raises(NotFound):
        store.client.scoped("bob").job(job_id).job()


def test_a_webhook_keeps_its_format_through_a_retry(lenient):
    first = lenient.client.submit("pass", **CALLBACK)
    first.cancel()
    first.retry().cancel()

    hooks = [lenient.run(webhooks.take(20)) for _ in range(2)]

    assert [hook.record["webhook_format"] for hook in hooks] == ["judge0"] * 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"compile_args": ["-O0"]}, "'python' takes no compile_args"),
        ({"merge_stderr": True, "echo_last": True}, "echo_last does not work with"),
        ({"stack_kb": 0}, "stack_kb"),
        ({**CALLBACK, "limits": Limits(output_bytes=2**23)}, "at most 4 MiB"),
    ],
)
def test_an_option_that_cannot_work_is_refused(lenient, fields, message):
    with pytest.raises(InvalidJob, match=message):
        lenient.submit(**fields)
