"""A large request is refused at its first errors, and is checked off the event loop."""

import asyncio
import json
import math
import sys
import threading
from urllib.parse import urlencode

import httpx
import pytest
from pydantic import TypeAdapter, ValidationError

from sandpool import AsyncClient, Job
from sandpool.http.app import DIALECTS, make_app
from sandpool.http.compat.judge0.protocol import _form
from sandpool.http.config import load_config
from sandpool.http.parsing import JsonRoute
from sandpool.threads import in_owners_thread
from tests.support import costly_jobs
from tests.support.server import upload

ROUTES = [
    route
    for dialect in DIALECTS
    for router in dialect.routers
    for route in router.routes
    if route.body_field
]
MODELS = {route.body_field.field_info.annotation for route in ROUTES} | {Job}
WRONG = math.nan  # No field takes it.
FEW_CALLS = 40_000
"""Checking any of the large requests below takes several times as many."""


def wrong_values(schema, definitions, seen=()):
    """For each list and dict within the schema, a value in which it has 1,000 wrong items."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in seen:
            yield from wrong_values(definitions[name], definitions, (*seen, name))
        return
    for form in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from wrong_values(form, definitions, seen)
    if schema.get("type") == "array":
        yield [WRONG] * 1000
        yield from ([value] for value in wrong_values(schema["items"], definitions, seen))
    elif schema.get("type") == "object":
        required = dict.fromkeys(schema.get("required", ()), "")
        yield required | {f"k{number}": WRONG for number in range(1000)}
        for field, its_schema in schema.get("properties", {}).items():
            yield from (required | {field: v} for v in wrong_values(its_schema, definitions, seen))
        if isinstance(values := schema.get("additionalProperties"), dict):
            yield from ({"k": value} for value in wrong_values(values, definitions, seen))


def error_count(model, value):
    try:
        model.model_validate(value)
    except ValidationError as error:
        return error.error_count()
    return 0


@pytest.mark.parametrize("model", sorted(MODELS, key=str), ids=lambda model: model.__name__)
def test_every_list_and_dict_of_every_request_stops_at_its_first_errors(model):
    schema = TypeAdapter(model).json_schema()

    counts = [
        (error_count(model, value), str(value)[:100])
        for value in wrong_values(schema, schema.get("$defs", {}))
    ]

    most, its_value = max(counts)
    assert most <= 120, its_value
    assert most > 0 or model.__name__ == "BashRequest"  # It has only text and a number.


def test_every_route_with_a_model_for_its_body_validates_a_large_one_off_the_loop():
    assert len(ROUTES) >= 10
    assert [route.path for route in ROUTES if not isinstance(route, JsonRoute)] == []


async def calls_on_the_loop(awaitable):
    """Its outcome, and how many functions were called meanwhile on this thread alone."""
    calls = 0

    def count(_frame, event, _arg):
        nonlocal calls
        calls += event in ("call", "c_call")

    earlier = sys.getprofile()
    sys.setprofile(count)
    try:
        outcome = await awaitable
    finally:
        sys.setprofile(earlier)
    return outcome, calls


TOOLS = [{"type": "code_interpreter", "container": "cntr_unknown"}]
LARGE = [
    ("/v1/jobs", costly_jobs.deep_paths(), 202),
    ("/v1/jobs", costly_jobs.distinct_checkers(), 202),
    ("/v1/jobs", costly_jobs.many_args(), 202),
    ("/v1/jobs", costly_jobs.wrong_args(), 422),
    ("/v1/jobs", {"code": "", "cases": [{}] * 2000}, 202),
    ("/v1/batches", {"jobs": [costly_jobs.equal_checkers(100)] * 20, "idempotency_key": "k"}, 202),
    ("/openai/v1/responses", {"input": [{"content": "1"}] * 30_000, "tools": TOOLS}, 404),
    ("/judge0/submissions", {"language_id": 71, "source_code": "1\r\n" * 100_000}, 201),
]


def test_the_server_leaves_little_of_a_large_request_to_its_loop(bare_fleet, monkeypatch):
    for name, value in bare_fleet.env().items():
        monkeypatch.setenv(name, value)

    async def measure():
        app = make_app(load_config())
        transport, kind = httpx.ASGITransport(app), {"content-type": "application/json"}
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(
                transport=transport, base_url="http://localhost", headers=kind
            ) as api,
        ):
            for path, body, status in LARGE:
                await api.post(path, json={})  # FastAPI prepares a route at its first request.
                response, calls = await calls_on_the_loop(api.post(path, content=json.dumps(body)))
                assert response.status_code == status, response.text
                assert calls < FEW_CALLS, (path, str(body)[:100])

    asyncio.run(measure())


def test_the_async_client_uses_a_thread_for_a_large_job_alone(bare_fleet, monkeypatch):
    offloads = []

    def noting(owner, function):
        offloads.append(owner)
        return in_owners_thread(owner, function)

    monkeypatch.setattr("sandpool.store.connection.connections.in_owners_thread", noting)
    fields = costly_jobs.distinct_checkers()
    code, job = fields.pop("code"), costly_jobs.one_checker()
    place = {"namespace": bare_fleet.namespace, "blob_url": bare_fleet.blob_dir}

    async def measure():
        async with AsyncClient(bare_fleet.redis.url, **place) as root:
            client = root.scoped("ann")
            await client.submit("pass", stdin="1", cases=[], files={"a": "b"})
            await client.submit_batch(["pass"] * 3)
            assert offloads == []
            for large in (client.submit(code, **fields), client.submit_batch([job] * 2)):
                assert (await calls_on_the_loop(large))[1] < FEW_CALLS
            assert set(offloads) == {"ann"}

    asyncio.run(measure())


def test_an_owners_heavy_work_waits_for_its_own_and_for_no_others():
    release = threading.Event()

    async def race():
        first = asyncio.ensure_future(in_owners_thread("ann", lambda: release.wait(60)))
        more = [asyncio.ensure_future(in_owners_thread("ann", release.is_set)) for _ in range(50)]
        await asyncio.sleep(0)
        assert await in_owners_thread("bob", release.is_set) is False
        assert await asyncio.to_thread(release.is_set) is False
        release.set()
        assert all(await asyncio.gather(first, *more))

    asyncio.run(race())


@pytest.mark.parametrize("padding", [0, 300_000], ids=["small", "large"])
def test_a_body_is_answered_alike_whatever_its_size(stalled, padding):
    def post(**fields):
        return stalled.post("/v1/jobs", json={"code": "#" * padding, **fields})

    file = {"file_id": upload(stalled, b"data")}
    checker = {"code": "1", "files": {"a": file}}
    broken = b'{"code": "' + b"#" * padding

    assert post(cases=[{"stdin": file, "expected": file, "compare": checker}]).status_code == 202
    assert post(cases=[{"files": {"a": {"file_id": "unknown"}}}]).status_code == 404
    assert post(args=["a", 1, 2]).json()["detail"] == [
        {"type": "string_type", "loc": ["body", "args", 1], "msg": "Input should be a valid string"}
    ]
    refused = stalled.post("/v1/jobs", content=broken, headers={"content-type": "application/json"})
    assert (refused.status_code, refused.json()["detail"][0]["type"]) == (422, "json_invalid")


def test_a_long_form_is_unescaped_in_windows_as_it_would_be_whole():
    fields = {"source_code": "é %+&=€" * 30_000, "language_id": "71"}

    assert _form(urlencode(fields | {"stdin": ""}).encode()) == fields
