"""Files and containers, through OpenAI's own client."""

import re

import openai
import pytest

from tests.support.server import upload


def run(sdk, container, code):
    tools = [{"type": "code_interpreter", "container": container}]
    return sdk.responses.create(model="any", input=code, tools=tools)


def test_a_file_is_stored_found_and_deleted(sdk, api):
    expiry = {"anchor": "created_at", "seconds": 3600}

    file = sdk.files.create(file=("é.csv", b"a,b"), purpose="assistants", expires_after=expiry)
    native = sdk.files.retrieve(upload(api, b"native"))

    assert (file.filename, file.bytes, file.purpose) == ("é.csv", 3, "assistants")
    assert file.expires_at - file.created_at == 3600
    assert sdk.files.wait_for_processing(file.id) == file
    assert sdk.files.content(file.id).read() == b"a,b"
    assert list(sdk.files.list(purpose="assistants")) == [file]
    assert sdk.files.delete(file.id).deleted
    assert list(sdk.files.list()) == [native]
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(file.id)


def test_a_forms_fields_may_follow_its_file_and_a_refused_upload_leaves_nothing(api):
    def send(**fields):
        parts = {"file": ("a", b"a")} | {name: (None, text) for name, text in fields.items()}
        return api.post("/openai/v1/files", files=parts)

    assert send(purpose="fine-tune").json()["error"]["param"] == "purpose"
    assert send(unheard_of="1").json()["error"]["param"] == "unheard_of"
    assert send(purpose="x" * 70_000).status_code == 400
    assert api.get("/v1/files").json() == {"files": []}
    assert send(purpose="vision").json()["purpose"] == "vision"


def test_lists_are_paged_even_while_their_items_are_deleted(sdk):
    files = [sdk.files.create(file=(name, b""), purpose="user_data") for name in "cab"]
    first = sdk.containers.create(name="first", file_ids=[files[0].id])
    second = sdk.containers.create(name="second")
    for file in files[1:]:
        sdk.containers.files.create(first.id, file_id=file.id)
    inside = sdk.containers.files

    assert list(sdk.files.list(limit=2, order="asc")) == files
    assert [each.id for each in sdk.containers.list(limit=1)] == [second.id, first.id]
    assert [each.id for each in sdk.containers.list(name="first")] == [first.id]
    assert [each.path[-1] for each in inside.list(first.id, limit=2)] == list("bac")
    for each in inside.list(first.id, limit=1):
        inside.delete(each.id, container_id=first.id)
    assert list(inside.list(first.id)) == []
    for resource in (sdk.files, sdk.containers):
        for each in resource.list(limit=1):
            resource.delete(each.id)
        assert list(resource.list()) == []


def test_a_container_has_the_options_that_it_was_given_until_it_is_deleted(sdk, api):
    container = sdk.containers.create(
        name="analysis",
        expires_after={"anchor": "last_active_at", "minutes": 2},
        memory_limit="1g",
        network_policy={"type": "disabled"},
    )

    (session,) = api.get("/v1/sessions").json()["sessions"]
    assert (session["memory_mb"], session["idle_timeout_s"]) == (1024, 120)
    assert sdk.containers.retrieve(container.id).to_dict() == container.to_dict()
    assert (container.name, container.memory_limit) == ("analysis", "1g")
    sdk.containers.delete(container.id)
    with pytest.raises(openai.NotFoundError, match="it was closed"):
        run(sdk, container.id, "1")


def test_a_containers_files_are_those_of_its_working_directory(sdk):
    container, inside = sdk.containers.create(name="").id, sdk.containers.files
    odd = "-a $(b) 'é' %s*.txt"

    sent = inside.create(container, file=(f"folder/{odd}", b"sent"))
    inside.create(container, file=("changed", b"old"))
    response = run(
        sdk,
        container,
        "import os; print(sorted(os.listdir())); os.mkdir('out'); os.symlink('changed', 'link')\n"
        "for path in ('changed', 'out/made', 'no\\nname'): open(path, 'w').write(path)\n"
        "os.chdir('/tmp')",
    )

    assert response.output_text.startswith(f"{[odd, 'changed']}\n[sandpool] ")
    assert inside.retrieve(sent.id, container_id=container).to_dict() == sent.to_dict()
    assert inside.content.retrieve(sent.id, container_id=container).read() == b"sent"
    assert {each.path: (each.source, each.bytes) for each in inside.list(container)} == {
        f"/workspace/{odd}": ("user", 4),
        "/workspace/changed": ("assistant", 7),
        "/workspace/out/made": ("assistant", 8),
    }
    inside.delete(sent.id, container_id=container)
    for file_id in (sent.id, "cfile_Li4vZXRjL3Bhc3N3ZA", "cfile_é"):  # The second is ../etc/passwd.
        for call in (inside.retrieve, inside.content.retrieve, inside.delete):
            with pytest.raises(openai.NotFoundError):
                call(file_id, container_id=container)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"skills": [{"type": "skill_reference", "skill_id": "a"}]}, "skills"),
        ({"network_policy": {"type": "allowlist", "allowed_domains": []}}, "network_policy.type"),
        ({"memory_limit": "64g"}, "memory_limit"),
        ({"expires_after": {"anchor": "last_active_at", "minutes": 0}}, "expires_after.minutes"),
    ],
)
def test_what_a_container_cannot_have_is_refused_by_name(sdk, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        sdk.containers.create(name="", **fields)

    assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")


def test_two_files_of_one_name_are_refused(sdk):
    files = [sdk.files.create(file=("a", data), purpose="user_data").id for data in (b"1", b"2")]

    with pytest.raises(openai.BadRequestError, match="Two files are called 'a'"):
        sdk.containers.create(name="", file_ids=files)


def test_errors_have_openais_form(stalled_server, new_key):
    sdk = stalled_server.openai(new_key())

    with pytest.raises(openai.AuthenticationError, match="SANDPOOL_API_KEYS"):
        stalled_server.openai("not-one-of-the-keys").files.list()
    with pytest.raises(openai.RateLimitError, match="No worker") as full:
        sdk.containers.create(name="")
    with pytest.raises(openai.NotFoundError, match="It serves files, containers"):
        sdk.chat.completions.create(model="any", messages=[])
    assert full.value.response.headers["retry-after"] == "5"


def test_one_key_reaches_nothing_of_another_by_any_route(sdk, api, server, new_key):
    def thread(code, **fields):
        return {"messages": [{"role": "user", "content": code, **fields}]}

    def response(container, **fields):
        tools = [{"type": "code_interpreter", "container": container}]
        return "POST", "/openai/v1/responses", {"input": "1", "tools": tools, **fields}

    writes, auto = "file = open('made', 'w')", {"type": "auto"}
    stored = sdk.files.create(file=b"private", purpose="user_data").id
    made = run(sdk, auto, writes)
    (cited,) = made.output[1].content[0].annotations
    job = api.post("/openai/v1/threads/runs", json={"assistant_id": "", "thread": thread(writes)})
    ids = {"thread_id": job.json()["thread_id"], "run_id": job.json()["id"]}
    api.get(f"/v1/jobs/{api.get('/v1/jobs').json()['jobs'][0]['id']}?wait=true")
    (answer,) = api.get(f"/openai/v1/threads/{ids['thread_id']}/messages").json()["data"]
    produced = answer["attachments"][0]["file_id"]
    other = server.http(new_key())
    own = other.post("/openai/v1/containers", json={"name": ""}).json()["id"]

    def requests():
        for path, methods in other.get("/openapi.json").json()["paths"].items():
            for method in methods if re.match("/openai/.*{", path) else ():
                for id in [cited.file_id] if "containers" in path else [stored, produced]:
                    url = path.format(**ids, container_id=cited.container_id, file_id=id)
                    yield method, url, {"file_id": id}
        yield response(cited.container_id)
        yield response(auto, previous_response_id=made.id)
        yield response(auto, input=[made.output[0].to_dict(), {"content": "1"}])
        for id in (stored, produced):
            parts = [{"type": "input_file", "file_id": id}, {"type": "input_text", "text": "1"}]
            attached = thread("1", attachments=[{"file_id": id}])
            yield response(auto | {"file_ids": [id]})
            yield response(own, input=[{"content": parts}])
            yield "POST", "/openai/v1/containers", {"name": "", "file_ids": [id]}
            yield "POST", f"/openai/v1/containers/{own}/files", {"file_id": id}
            yield "POST", "/openai/v1/threads/runs", {"assistant_id": "", "thread": attached}

    answers = [other.request(method, url, json=body) for method, url, body in requests()]
    other.delete(f"/openai/v1/containers/{own}")

    assert len(answers) > 30
    assert [each.request for each in answers if each.status_code != 404] == []
    assert [other.get(f"/openai/v1/{it}").json()["data"] for it in ("files", "containers")] == [
        []
    ] * 2
    assert [sdk.files.content(id).read() for id in (stored, produced)] == [b"private", b""]
    assert sdk.containers.files.retrieve(cited.file_id, container_id=cited.container_id).bytes == 0
