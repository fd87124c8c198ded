"""Short ways to write the jobs of these tests."""

from textwrap import dedent

import pytest
from docker.errors import APIError

from sandpool import Job, Limits

MIB = 2**20
PATIENCE_S = 170


def program(runtime, code, **fields):
    """Any field that is a limit goes into `limits`."""
    limits = {name: fields.pop(name) for name in list(fields) if name in Limits.model_fields}
    limits.setdefault("timeout_s", 120)  # The machine may be busy.
    return Job(code=dedent(code).lstrip("\n"), runtime=runtime, limits=Limits(**limits), **fields)


def python(code, **fields):
    return program("python", code, **fields)


def bash(code, **fields):
    return program("bash", code, **fields)


def runs(job=None, **named):
    """Give a test the `result` of this job, or of each of these. A module's jobs run together."""
    named = named or {job.runtime: job}
    return pytest.mark.parametrize("job", named.values(), ids=named.keys())


def contents(result):
    return {path: file.read() for path, file in result.files.items()}


def container_of(fleet, api, process):
    """The id of the installation's container in which a process with this command is running."""
    for container in fleet.containers():
        try:
            rows = api.top(container["Id"])["Processes"]
        except APIError:  # It is starting, or leaving.
            continue
        if any(row[-1] == process for row in rows or ()):
            return container["Id"]
    return None
