"""Each operation's script has the functions that it needs, and few others."""

import re

import pytest
from redis.exceptions import ResponseError

from sandpool.store.scripts import lua_source, script_for

OPERATIONS = re.findall(r"function ops\.(\w+)", lua_source())


def functions_in(source):
    return set(re.findall(r"^ *(?:local )?function ([\w.]+)", source, re.MULTILINE))


def test_every_script_compiles_and_every_function_is_in_one(store):
    scripts = [script_for(operation) for operation in OPERATIONS]

    assert len(set(map(store.raw.script_load, scripts))) == len(OPERATIONS)
    assert set().union(*map(functions_in, scripts)) == functions_in(lua_source())


@pytest.mark.parametrize("operation", ["submit", "peek", "claim", "renew", "finish"])
def test_a_jobs_script_has_no_other_operation_and_under_half_of_the_functions(operation):
    functions = functions_in(script_for(operation))

    assert {name for name in functions if name.startswith("ops.")} == {f"ops.{operation}"}
    assert len(functions) < len(functions_in(lua_source())) / 2


def test_an_error_gives_its_line_in_the_whole_source(store):
    with pytest.raises(ResponseError, match="no argument id") as raised:
        store.raw.eval(script_for("peek"), 0, "peek", "test:", "", "")

    line = int(re.search(r"user_script:(\d+)", str(raised.value))[1])
    assert "no argument" in lua_source().splitlines()[line - 1]
