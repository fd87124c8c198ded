"""The encoding that Python and Lua share, on Redis and on the fake that `sandpool.testing` uses."""

import fakeredis
import pytest
import redis

from sandpool.store.commands import script_call
from sandpool.store.scripts import lua_source


@pytest.fixture(params=["redis", "fakeredis"])
def evaluate(request, store):
    """Returns the value of a Lua expression in an operation that is given these arguments."""
    server = store.raw if request.param == "redis" else fakeredis.FakeRedis(protocol=2)

    def evaluate(expression, **args):
        source = f"{lua_source()}\nlocal args = named_arguments()\nreturn {expression}"
        return server.eval(source, 0, "probe", "test:", "", *script_call("probe", **args).encoded)

    return evaluate


def test_arguments_arrive_by_name_whatever_their_order(evaluate):
    args = {"text": "é a:1", "none": [], "empty": "", "ids": ["", "x y"], "yes": True, "n": 7}
    expression = "{args.text, args.none, args.empty, args.ids, args.yes, args.n}"
    expected = ["é a:1".encode(), [], b"", [b"", b"x y"], b"1", b"7"]

    assert evaluate(expression, **args) == expected
    assert evaluate(expression, **dict(reversed(args.items()))) == expected


def test_records_keep_their_fields_and_binary_values(evaluate):
    data = bytes(range(256))
    rows = [{"id": "a", "data": b""}, {"data": data, "id": "b"}]

    reply = evaluate("{#args.rows, args.rows[2].id, args.rows[2].data, args.z}", rows=rows, z="z")

    assert reply == [2, b"b", data, b"z"]


def test_an_argument_that_was_not_sent_is_an_error(evaluate):
    with pytest.raises(redis.ResponseError, match="no argument lease"):
        evaluate("args.lease", id="a")
