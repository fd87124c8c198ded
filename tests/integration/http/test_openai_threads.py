"""Assistants runs, through OpenAI's own client."""

import re
import uuid

import openai
import pytest

from sandpool.store import leases

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SLEEPS = "import time; print('begun'); time.sleep(60)"


def asking(code, **fields):
    thread = {"messages": [{"role": "user", "content": code}]}
    return {"assistant_id": "asst_1", "thread": thread, **fields}


def is_log(event):
    if event.event != "thread.run.step.delta":
        return False
    return bool(event.data.delta.step_details.tool_calls[0].code_interpreter.outputs)


def names(events):
    return [event.event.removeprefix("thread.") for event in events]


class Recorder(openai.AssistantEventHandler):
    def __init__(self):
        super().__init__()
        self.code = self.logs = self.text = ""
        self.images = []

    def on_tool_call_delta(self, delta, snapshot):
        self.code += delta.code_interpreter.input or ""
        outputs = delta.code_interpreter.outputs or []
        self.logs += "".join(each.logs for each in outputs if each.type == "logs")

    def on_tool_call_done(self, call):
        self.call = call

    def on_text_delta(self, delta, snapshot):
        self.text += delta.value

    def on_image_file_done(self, image):
        self.images.append(image.file_id)


def test_an_event_handler_sees_the_code_its_output_and_its_files(sdk):
    given = sdk.files.create(file=("in.txt", b"picture"), purpose="assistants")
    resources = {"code_interpreter": {"file_ids": [given.id]}}
    code = "import shutil; print('copying')\nshutil.copy('in.txt', 'a b.png')"
    request = asking(code, tool_resources=resources, event_handler=(seen := Recorder()))

    with sdk.beta.threads.create_and_run_stream(**request) as stream:
        events = names(stream)
        (message,), run = stream.get_final_messages(), stream.get_final_run()

    assert [name for name in events if not name.endswith(".delta")] == [
        *("created", "run.created", "run.queued", "run.in_progress"),
        *("run.step.created", "run.step.in_progress", "run.step.completed"),
        *("run.step.created", "run.step.in_progress", "message.created", "message.in_progress"),
        *("message.completed", "run.step.completed", "run.completed"),
    ]
    assert (seen.code, seen.logs) == (code, "copying\n'a b.png'\n")
    assert (run.status, run.assistant_id) == ("completed", "asst_1")
    text = message.content[0].text
    (cited,) = text.annotations
    assert seen.text == text.value == f"{seen.logs}[a b.png](sandbox:/workspace/a%20b.png)\n"
    assert text.value[cited.start_index : cited.end_index] == cited.text
    assert seen.images == [cited.file_path.file_id]
    assert seen.call.code_interpreter.outputs[1].image.file_id == cited.file_path.file_id
    assert sdk.files.content(cited.file_path.file_id).read() == b"picture"
    file = sdk.files.retrieve(cited.file_path.file_id)
    assert (file.filename, file.purpose) == ("a b.png", "assistants_output")
    assert list(sdk.beta.threads.messages.list(run.thread_id)) == [message]


def test_a_run_can_be_polled_and_a_crash_completes_it(sdk):
    parts = [{"type": "text", "text": "print('so far')"}, {"type": "text", "text": "1 / 0"}]

    run = sdk.beta.threads.create_and_run_poll(**asking(parts, metadata={"a": "b"}))

    (message,) = sdk.beta.threads.messages.list(run.thread_id, run_id=run.id)
    assert (run.status, run.last_error, run.metadata) == ("completed", None, {"a": "b"})
    assert re.fullmatch("(?s)so far\nTraceback.*by zero\n", message.content[0].text.value)
    with pytest.raises(openai.BadRequestError, match="Cannot cancel run with status 'completed'"):
        sdk.beta.threads.runs.cancel(run.id, thread_id=run.thread_id)


def test_output_is_live_and_another_connection_can_cancel(sdk, server):
    with sdk.beta.threads.create_and_run_stream(**asking(SLEEPS)) as stream:
        next(filter(is_log, stream))
        run = stream.current_run
        runs = server.openai(sdk.api_key).beta.threads.runs
        stopping = runs.cancel(run.id, thread_id=run.thread_id)
        rest = names(stream)

    assert stopping.status in ("cancelling", "cancelled")
    assert {"run.step.cancelled", "message.incomplete"} <= set(rest)
    assert rest[-1] == "run.cancelled"
    assert runs.retrieve(run.id, thread_id=run.thread_id).cancelled_at >= run.created_at


def test_a_run_that_is_cancelled_in_the_queue_has_no_step(stalled_server, new_key):
    threads = stalled_server.openai(new_key()).beta.threads
    stream = threads.create_and_run(**asking("1"), stream=True)
    run = next(event.data for event in stream if event.event == "thread.run.queued")

    assert threads.runs.cancel(run.id, thread_id=run.thread_id).status == "cancelled"
    assert names(stream) == ["run.cancelled"]
    assert list(threads.messages.list(run.thread_id)) == []


def test_a_limit_fails_the_run_and_is_named(sdk):
    with sdk.beta.threads.create_and_run_stream(**asking("data = b'x' * 2**30")) as stream:
        run, (step, _) = stream.get_final_run(), stream.get_final_run_steps()

    assert (run.status, run.last_error.code) == ("failed", "invalid_prompt")
    assert "memory" in run.last_error.message
    assert step.type == "tool_calls"


def test_our_own_failure_is_tried_again_in_a_new_step_and_then_fails_the_run(
    stalled_server, new_key
):
    """The test plays a worker that gives up, which spares it the pauses between attempts."""
    sdk, client = stalled_server.openai(new_key()), stalled_server.fleet.client
    run_steps = client._connection.run

    with sdk.beta.threads.create_and_run_stream(**asking("1")) as stream:
        job_id = str(uuid.UUID(next(stream).data.id.removeprefix("thread_")))
        for _ in range(4):
            lease = run_steps(leases.claim(job_id, "worker"))
            next(event for event in stream if event.event == "thread.run.step.in_progress")
            run_steps(leases.give_up(lease, "Docker is away.", back_off=False))
        rest, run = names(stream), stream.get_final_run()

    assert len(stream.get_final_run_steps()) == 4
    assert rest[-2:] == ["run.step.failed", "run.failed"]
    assert (run.last_error.code, "Docker is away" in run.last_error.message) == (
        "server_error",
        True,
    )


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0].type"),
        ({"tool_resources": {"file_search": {}}}, "tool_resources.file_search"),
        ({"response_format": {"type": "json_object"}}, "response_format.type"),
        ({"thread": {"messages": []}}, "thread.messages"),
        (
            {"thread": {"messages": [{"role": "assistant", "content": "1"}]}},
            "thread.messages[0].role",
        ),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(sdk, api, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        sdk.beta.threads.create_and_run(**asking("1", **fields))

    assert refusal.value.param == param
    assert api.get("/v1/jobs").json() == {"jobs": [], "next_cursor": None}


def test_a_run_that_is_sent_again_with_its_idempotency_key_is_the_same_run(sdk):
    request = asking("1", extra_headers={"Idempotency-Key": uuid.uuid4().hex})

    first, second = (sdk.beta.threads.create_and_run(**request) for _ in range(2))

    assert first.id == second.id
