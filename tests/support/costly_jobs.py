"""Requests that are small enough to be let in, and costly to check, pack or refuse.

Each function builds a JSON body. `python -m benchmarks.request_cost` measures them.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sandpool import Job

Body = dict[str, Any]

_CODE = "pass"
_ACCEPTS = "raise SystemExit(42)"


def deep_path(number: int) -> str:
    """32 levels, of which no folder is shared with another number's."""
    return "/".join([f"{number:04}".ljust(27, "d"), *["d" * 27] * 30, "f"])


def deep_paths(paths: int = 1000, cases: int = 2000) -> Body:
    """Each case adds one file to many deep ones."""
    return {
        "code": _CODE,
        "files": {deep_path(number): "" for number in range(paths)},
        "cases": [{"files": {f"case{number}": ""}} for number in range(cases)],
    }


def equal_checkers(cases: int = 2000) -> Body:
    return {"code": _CODE, "cases": [{"compare": {"code": _ACCEPTS}} for _ in range(cases)]}


def distinct_checkers(cases: int = 2000) -> Body:
    checkers = ({"code": f"{_ACCEPTS}  # {number}"} for number in range(cases))
    return {"code": _CODE, "cases": [{"compare": checker} for checker in checkers]}


def checkers_with_many_paths(checkers: int = 100, paths: int = 1000) -> Body:
    """Its spec is large, though it has next to no content."""
    files = {f"{number:04}".ljust(200, "f"): "" for number in range(paths)}
    each = ({"code": f"{_ACCEPTS}  # {number}", "files": files} for number in range(checkers))
    return {"code": _CODE, "cases": [{"compare": checker} for checker in each]}


def many_args(args: int = 13_000, cases: int = 2000) -> Body:
    return {"code": _CODE, "args": [""] * args, "cases": [{"args": ["a"]} for _ in range(cases)]}


def wrong_args(args: int = 499_000) -> Body:
    """Refused: each argument is a number."""
    return {"code": _CODE, "args": [1] * args}


def unknown_fields(fields: int = 499_000) -> Body:
    """Refused."""
    return {"code": _CODE, **{f"f{number}": 1 for number in range(fields)}}


def one_checker(cases: int = 2000) -> Job:
    """Every case has the very same `Checker`, which JSON cannot say."""
    (case,) = Job(**equal_checkers(1)).cases
    return Job(code=_CODE, cases=[case] * cases)


@dataclass(frozen=True)
class CostlyRequest:
    name: str
    build: Callable[[], Body]
    status: int = 202
    """The right answer."""
    path: str = "/v1/jobs"

    def body(self) -> bytes:
        return json.dumps(self.build(), separators=(",", ":")).encode()

    def job(self) -> Job:
        """The same for `Client.submit`. Raises `InvalidJob` unless the status is 202."""
        return Job(**self.build())


REQUESTS = (
    CostlyRequest("1,000 deep paths, and 2,000 cases with a file each", deep_paths),
    CostlyRequest("2,000 cases with equal checkers", equal_checkers),
    CostlyRequest("2,000 cases with distinct checkers", distinct_checkers),
    CostlyRequest("13,000 args, and 2,000 cases", many_args),
    CostlyRequest("100 checkers of 1,000 files each", checkers_with_many_paths),
    CostlyRequest("499,000 args that are not text", wrong_args, 422),
    CostlyRequest("499,000 unknown fields", unknown_fields, 422),
)
"""An accepted one has thousands of cases, so cancel it unless it is meant to hold a slot."""


def _numbered(value: object, count: int = 499_000) -> Body:
    return {f"k{number}": value for number in range(count)}


def _response(**fields: object) -> Body:
    tool = {"type": "code_interpreter", "container": "cntr_unknown"}
    return {"input": _CODE, "tools": [tool], **fields}


def _large_batch() -> Body:
    return {"jobs": [{"code": _CODE, "cases": [{}, {}]}] * 10_000, "idempotency_key": "large"}


def _tiny_files() -> Body:
    """No two have the same content."""
    files = ({f"f{n}": f"{checker}.{n}" for n in range(1000)} for checker in range(450))
    return {"code": _CODE, "cases": [{"compare": {"code": _ACCEPTS, "files": f}} for f in files]}


def _punycode() -> Body:
    return {"code": "# coding: punycode\n#" + "".join(map(chr, range(0x10000, 0x100000)))}


def _blank_lines() -> Body:
    return {"language_id": 71, "source_code": _CODE, "expected_output": "a\n" * 10_000_000}


_RESPONSES, _SESSIONS = "/openai/v1/responses", "/v1/sessions"
LARGEST_REQUESTS = (
    CostlyRequest("A batch of 10,000 jobs with 20,000 cases", _large_batch, path="/v1/batches"),
    CostlyRequest("450,000 tiny files, among 450 checkers", _tiny_files),
    CostlyRequest("16 MB of code, in CRLF lines", lambda: {"code": "\r\n" * 8_000_000}),
    CostlyRequest("Code that declares itself Punycode", _punycode),
    CostlyRequest("7,000 numbers of 4,300 digits", lambda: {"args": [10**4299] * 7000}, 422),
    CostlyRequest("499,000 variables that are not text", lambda: {"env": _numbered(1)}, 422),
    CostlyRequest(
        "A session with 499,000 values of metadata",
        lambda: {"metadata": _numbered(1)},
        422,
        _SESSIONS,
    ),
    CostlyRequest(
        "OpenAI: 499,000 wrong labels", lambda: _response(metadata=_numbered(1)), 400, _RESPONSES
    ),
    CostlyRequest(
        "OpenAI: 249,000 messages",
        lambda: _response(input=[{"content": "1"}] * 249_000),
        404,
        _RESPONSES,
    ),
    CostlyRequest(
        "Judge0: 10 million lines of expected output", _blank_lines, 201, "/judge0/submissions"
    ),
)
"""The worst that is known for each part of a request, in every dialect."""
