"""JSON replies."""

import json
from collections.abc import Mapping

from fastapi import Response
from pydantic_core import to_jsonable_python


def as_json(value: object) -> str:
    """Plain values or models, in ASCII: some clients break lines at U+2028 and its kin."""
    return json.dumps(value, separators=(",", ":"), default=to_jsonable_python)


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(as_json(value), status, headers, media_type="application/json")
