"""POST /responses, through OpenAI's own client."""

import base64
import re
from contextlib import chdir

import openai
import pytest

from tests.support.manual import code_blocks
from tests.support.server import Server

AUTO = {"type": "auto"}
SLEEPS = "import time; print('begun'); time.sleep(60)"


def asking(code, container=AUTO, **fields):
    tools = [{"type": "code_interpreter", "container": container}]
    return {"model": "any", "input": code, "tools": tools, **fields}


def test_a_container_keeps_its_state_and_a_crash_is_a_completed_response(sdk):
    first = sdk.responses.create(**asking("x = 6\nx * 7", temperature=0, metadata={"a": "b"}))
    call = first.output[0]
    crash = sdk.responses.create(**asking("x / 0", call.container_id))
    exited = sdk.responses.create(**asking("print(x, end=''); exit(3)", call.container_id))

    assert (first.status, first.output_text, first.usage) == ("completed", "42\n", None)
    assert (first.model, first.metadata) == ("any", {"a": "b"})
    assert (call.code, call.status, call.outputs[0].logs) == ("x = 6\nx * 7", "completed", "42\n")
    assert (crash.status, crash.error) == ("completed", None)
    assert crash.output[0].outputs[0].logs.endswith("ZeroDivisionError: division by zero\n")
    assert (call.sandpool, crash.output[0].sandpool["exception"]["name"]) == (
        {"value": "42"},
        "ZeroDivisionError",
    )
    assert re.fullmatch(r"6\n\[sandpool\] .* 3\b.*\n", exited.output_text)


def test_an_auto_container_goes_on_from_an_earlier_response_and_runs_only_what_is_new(sdk):
    log, extra = (sdk.files.create(file=(it, b"0"), purpose="user_data") for it in ("log", "extra"))
    auto = AUTO | {"file_ids": [log.id]}
    appends = {"role": "user", "content": "with open('log', 'a') as file: file.write('1')"}
    parts = [
        {"type": "input_file", "file_id": extra.id},
        {"type": "input_text", "text": "text = open('log').read()"},
        {"type": "input_text", "text": "text, open('extra').read()"},
    ]

    first = sdk.responses.create(**asking([{"role": "system", "content": "Hi!"}, appends], auto))
    sdk.responses.create(**asking([appends], auto, previous_response_id=first.id))
    history = [appends, *first.output, {"role": "user", "content": parts}]

    assert sdk.responses.create(**asking(history, auto)).output_text == "('011', '0')\n"
    assert len(list(sdk.containers.list())) == 1


def test_an_attached_file_replaces_a_later_version_and_returns_after_its_deletion(sdk):
    container = sdk.containers.create(name="versions").id
    old, new = (sdk.files.create(file=("v", text), purpose="user_data") for text in (b"1", b"2"))

    def read_and(then, file):
        code = {"type": "input_text", "text": f"import os; print(open('v').read()); {then}"}
        parts = [{"type": "input_file", "file_id": file.id}, code]
        return sdk.responses.create(**asking([{"role": "user", "content": parts}], container))

    steps = [("", old), ("", new), ("os.remove('v')", old), ("", old)]
    assert [read_and(*step).output_text for step in steps] == ["1\n", "2\n", "1\n", "1\n"]


def test_the_stream_helper_gets_every_event_and_a_file_to_download(sdk):
    code = "with open('a.png', 'w') as file: print('\\u2028', file.write('picture'))"

    with sdk.responses.stream(**asking(code)) as stream:
        events, final = list(stream), stream.get_final_response()

    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == [
        *("created", "in_progress", "output_item.added", "code_interpreter_call.in_progress"),
        *("code_interpreter_call_code.delta", "code_interpreter_call_code.done"),
        *("code_interpreter_call.interpreting", "content_part.added", "output_text.delta"),
        *("code_interpreter_call.completed", "output_item.done", "output_text.annotation.added"),
        *("output_text.done", "content_part.done", "completed"),
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == final.output_text == "\u2028 7\n"
    (cited,) = final.output[1].content[0].annotations
    content = sdk.containers.files.content.retrieve(cited.file_id, container_id=cited.container_id)
    assert (cited.filename, content.read()) == ("a.png", b"picture")
    url = f"data:image/png;base64,{base64.b64encode(b'picture').decode()}"
    assert final.output[0].outputs[1].url == url


def test_a_limit_ends_a_response_as_incomplete(sdk):
    *_, last = sdk.responses.create(**asking("data = b'x' * 2**30", stream=True))
    container = last.response.output[0].container_id
    endless = sdk.responses.create(**asking("while True: print('x' * 100_000)", container))

    assert (last.type, last.response.output[0].status) == ("response.incomplete", "incomplete")
    assert re.search("memory.*variables were lost", last.response.output_text)
    assert (endless.status, endless.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )


def test_output_is_live_and_a_lost_container_fails_the_response(sdk):
    container = sdk.containers.create(name="").id

    with sdk.responses.stream(**asking(SLEEPS, container)) as stream:
        next(event for event in stream if event.type == "response.output_text.delta")
        sdk.containers.delete(container)
        *_, last = stream

    assert (last.type, last.response.error.code) == ("response.failed", "server_error")
    assert last.response.output[0].status == "failed"
    assert re.match(r"begun\n\[sandpool\] .*it was closed", last.response.output_text)


def test_code_that_outlasts_the_clients_timeout_is_interrupted_and_not_sent_again(sdk):
    container = sdk.responses.create(**asking("runs = 0")).output[0].container_id
    impatient = sdk.with_options(max_retries=2, timeout=5)

    with pytest.raises(openai.APITimeoutError):
        impatient.responses.create(**asking(f"runs += 1; {SLEEPS}", container))

    assert sdk.responses.create(**asking("runs", container)).output_text == "1\n"


def test_when_room_runs_out_only_the_callers_own_stalest_auto_container_gives_way(
    own_server, new_key
):
    sdk, other = own_server.openai(new_key()), own_server.openai(new_key())
    named = sdk.containers.create(name="kept").id

    autos = [sdk.responses.create(**asking("1")).output[0].container_id for _ in range(3)]
    with pytest.raises(openai.RateLimitError):
        other.responses.create(**asking("1"))
    with pytest.raises(openai.RateLimitError):  # Closing a smaller one might not make the room.
        sdk.containers.create(name="large", memory_limit="4g")

    left = [container.id for container in sdk.containers.list(order="asc")]
    for id in left:
        sdk.containers.delete(id)
    assert left == [named, *autos[1:]]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"tool_choice": "none"}, "tool_choice"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format.type"),
        ({"tools": []}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"extra_body": {"unheard_of": 1}}, "unheard_of"),
        ({"container": AUTO | {"memory_limit": "64g"}}, "tools[0].container.memory_limit"),
        ({"input": [{"content": [{"type": "input_image"}]}]}, "input[0].content[0].type"),
        ({"input": [{"content": "1"}, {"role": "assistant", "content": "1"}]}, "input"),
        ({"input": "'\0'"}, "input"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(sdk, fields, param):
    with pytest.raises(openai.BadRequestError, match=re.escape(f"{param}: ")) as refusal:
        sdk.responses.create(**asking("1", **fields))

    assert refusal.value.param == param
    assert list(sdk.containers.list()) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_manuals_examples_run_on_a_server_with_nothing_set(
    full_client, shared_fleet, tmp_path, monkeypatch, capsys
):
    examples = "\n".join(code_blocks("docs/reference/openai.md", "python"))
    assert examples.count("OpenAI(") == examples.count('base_url="http://localhost:8000/') == 1
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with Server(shared_fleet) as server, chdir(tmp_path):
        exec(examples.replace("http://localhost:8000", server.url), names := {})
        names["client"].close()

    assert capsys.readouterr().out == "0\n1\n2\n"
    assert (tmp_path / "figure-1.png").read_bytes().startswith(b"\x89PNG")


def test_what_a_cell_displays_comes_back_as_logs_images_and_cited_files(
    full_client, shared_fleet, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    code = """
import PIL.Image, plotly.express as px
display('shown', PIL.Image.new('L', (4, 4)), px.bar(y=[1]))
open('/mnt/data/made.txt', 'w').write('x');
"""
    with (
        Server(shared_fleet) as server,
        openai.OpenAI(base_url=f"{server.url}/openai/v1", api_key="none") as sdk,
    ):
        call, message = sdk.responses.create(**asking(code)).output
        sdk.containers.delete(call.container_id)

    assert [(each.type, getattr(each, "logs", "")) for each in call.outputs] == [
        ("logs", "'shown'\n"),
        ("image", ""),
    ]
    cited = [each.filename for each in message.content[0].annotations]
    assert cited == ["figure-1.png", "figure-2.html", "made.txt"]
