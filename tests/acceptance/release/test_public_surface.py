"""A program that was written against a release finds every name, flag, variable and route today."""

from importlib import import_module

import pytest

from tests.support.server import Server

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
MADE_BY_A_CLIENT = ("Session", "Handle", "Batch")
"""Users get these from a client, so their constructors are private."""


@pytest.fixture(scope="module")
def surfaces(release, today):
    return release.run("public_surface.py"), today.run("public_surface.py")


def breaks_of_function(old, new):
    """How a call that fits `old` could fail with `new`."""
    if old["is_async"] != new["is_async"]:
        yield "is awaited differently"
    given = new["parameters"]
    for position, (name, kind, default) in enumerate(old["parameters"]):
        if kind in POSITIONAL:
            kept = given[position : position + 1] == [[name, kind, default]]
        elif kind == "KEYWORD_ONLY":
            kept = [name, kind, default] in given or [name, POSITIONAL[1], default] in given
        else:
            kept = any(each[1] == kind for each in given)
        if not kept:
            yield f"has changed {name}"
    known = {name for name, _, _ in old["parameters"]}
    for name, kind, default in given:
        if name not in known and default is None and not kind.startswith("VAR_"):
            yield f"now needs {name}"


def breaks_of_class(name, old, new):
    for member, was in old["members"].items():
        if member == "__init__" and name.endswith(MADE_BY_A_CLIENT):
            continue
        if member not in new["members"]:
            yield f"has lost {member}"
        elif was:
            yield from (
                f"{member} {how}" for how in breaks_of_function(was, new["members"][member])
            )
    yield from (
        f"has changed {field}" for field, _ in old["fields"].items() - new["fields"].items()
    )
    added = new["fields"].keys() - old["fields"].keys()
    yield from (f"now needs {field}" for field in added if new["fields"][field] is None)
    yield from (f"is no {base}" for base in set(old["bases"]) - set(new["bases"]))


def test_every_exported_name_takes_what_it_took(surfaces):
    old, new = (surface["names"] for surface in surfaces)

    breaks = [f"{name} is gone" for name in old.keys() - new.keys()]
    for name in old.keys() & new.keys():
        if "members" in old[name]:
            breaks += (f"{name} {how}" for how in breaks_of_class(name, old[name], new[name]))
        elif "parameters" in old[name]:
            breaks += (f"{name} {how}" for how in breaks_of_function(old[name], new[name]))

    assert len(old) > 50
    assert breaks == []


def test_the_comparison_notices_a_changed_signature():
    def function(*parameters):
        return {"is_async": False, "parameters": [list(each) for each in parameters]}

    job, timeout = ("job", POSITIONAL[1], None), ("timeout", "KEYWORD_ONLY", "None")
    needed = ("owner", "KEYWORD_ONLY", None)

    assert list(breaks_of_function(function(job), function(job, timeout))) == []
    assert list(breaks_of_function(function(job, timeout), function(job, needed))) == [
        "has changed timeout",
        "now needs owner",
    ]


def test_every_exported_name_still_imports_from_the_module_that_defined_it(surfaces):
    for full_name, was in surfaces[0]["names"].items():
        package, _, name = full_name.rpartition(".")
        if "module" in was:
            exported = getattr(import_module(package), name)
            assert getattr(import_module(was["module"]), name) is exported, full_name


def test_every_command_and_flag_is_kept(surfaces):
    old, new = (
        {(command, flag) for command, flags in surface["commands"].items() for flag in ["", *flags]}
        for surface in surfaces
    )

    assert {("worker", ""), ("jobs cancel", ""), ("run", "--json")} <= old
    assert old - new == set()


def test_every_variable_is_kept_with_its_default(surfaces):
    old, new = (surface["variables"] for surface in surfaces)

    assert "SANDPOOL_redis_url" in old
    assert old.items() - new.items() == set()


def routes_of(server):
    """Each route, with each of its parameters and with each field of its body."""
    document = server.http().get("/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            body = route.get("requestBody", {}).get("content", {}).get("application/json", {})
            model = body.get("schema", {}).get("$ref", "").rpartition("/")[2]
            fields = document["components"]["schemas"].get(model, {}).get("properties", {})
            names = [each["name"] for each in route.get("parameters", ())]
            yield from ((method, path, name) for name in ["", *names, *fields])


def test_every_route_is_kept_with_its_parameters(release, bare_fleet):
    with Server(bare_fleet, env=release.env) as old, Server(bare_fleet) as new:
        were, are = set(routes_of(old)), set(routes_of(new))

    assert ("post", "/v1/jobs", "code") in were
    assert were - are == set()
