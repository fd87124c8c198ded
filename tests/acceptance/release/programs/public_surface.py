"""Prints the public surface of whichever sandpool it imports, as JSON."""

import dataclasses
import inspect
import json
from importlib import import_module

from pydantic import BaseModel
from typer.main import get_command

from sandpool.cli import make_app
from sandpool.http.config import OnyxSettings, OpenAISettings
from sandpool.settings import Settings

PACKAGES = ["sandpool", *(f"sandpool.{name}" for name in ("agents", "grading", "testing"))]
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__await__"}


def parameters(function):
    """For each: its name, its kind, and its default if it has one."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def fields(model):
    """From each name to its default, or to None if it is required."""
    return {
        name: None if field.is_required() else repr(field.default)
        for name, field in model.model_fields.items()
    }


def describe_function(function):
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return {"parameters": parameters(function), "is_async": is_async}


def describe_class(cls):
    members = {}
    for name in dir(cls):
        if (name in PROTOCOLS or not name.startswith("_")) and not hasattr(BaseModel, name):
            member = getattr(cls, name)
            is_ours = (getattr(member, "__module__", None) or "").startswith("sandpool")
            members[name] = describe_function(member) if callable(member) and is_ours else {}
    if dataclasses.is_dataclass(cls):
        members |= {field.name: {} for field in dataclasses.fields(cls)}
    if not issubclass(cls, BaseModel) and inspect.isfunction(cls.__init__):
        members["__init__"] = describe_function(cls.__init__)
    return {
        "members": members,
        "fields": fields(cls) if issubclass(cls, BaseModel) else {},
        "bases": [base.__name__ for base in cls.__mro__] if issubclass(cls, Exception) else [],
    }


def describe(value):
    if inspect.isclass(value):
        return {"module": value.__module__, **describe_class(value)}
    if inspect.isfunction(value):
        return {"module": value.__module__, **describe_function(value)}
    return {}


def flags(group, *above):
    for name, command in getattr(group, "commands", {}).items():
        spellings = (spelling for each in command.params for spelling in each.opts)
        yield " ".join([*above, name]), [each for each in spellings if each.startswith("-")]
        yield from flags(command, *above, name)


modules = map(import_module, PACKAGES)
surface = {
    "names": {f"{m.__name__}.{n}": describe(getattr(m, n)) for m in modules for n in m.__all__},
    "commands": dict(flags(get_command(make_app()))),
    "variables": {
        model.model_config.get("env_prefix", "") + name: default
        for model in (Settings, OnyxSettings, OpenAISettings)
        for name, default in fields(model).items()
    },
}
print(json.dumps(surface))
