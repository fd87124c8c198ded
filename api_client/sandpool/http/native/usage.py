"""The route /v1/usage."""

from datetime import date
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel

from sandpool import Usage
from sandpool.http.dialect import Caller
from sandpool.http.openapi import api_router
from sandpool.http.responses import reply

router = api_router("/v1/usage", "usage")


class UsageList(BaseModel):
    usage: list[Usage]


@router.get("", response_model=UsageList)
async def get_usage(
    caller: Caller,
    since: Annotated[date | None, Query(description="The first UTC day.")] = None,
    until: Annotated[date | None, Query(description="The last UTC day.")] = None,
) -> Response:
    """What this key's owner has used on each day, oldest first. By default, the last 30 days."""
    return reply({"usage": await caller.usage(since=since, until=until)})
