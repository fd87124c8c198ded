"""What a family of routes brings to the server, and what each of its requests is given."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from sandpool import AsyncClient
from sandpool.http.config import Config
from sandpool.http.errors import Problem


def authorization(request: Request) -> str | None:
    """The key in `Authorization`: a bearer token, or the password of a login in the URL."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.strip() if scheme.lower() == "bearer" else None
    try:
        return base64.b64decode(value).decode().partition(":")[2]
    except ValueError:
        return None


@dataclass(frozen=True)
class Dialect:
    """List one in `app.DIALECTS`. Keys, ownership and limits then apply to all its routes."""

    prefix: str
    """Each request under this path is the dialect's. Its routers' paths start with it too."""
    routers: Sequence[APIRouter]
    render: Callable[[Problem], Response]
    """Its form of every error, a missing key and an unknown path included."""
    key_of: Callable[[Request], str | None] = authorization


async def _caller(request: Request) -> AsyncClient:
    client: AsyncClient = request.state.caller
    return client


async def _config(request: Request) -> Config:
    config: Config = request.app.state.config
    return config


Caller = Annotated[AsyncClient, Depends(_caller)]
"""A route's argument: the client that sees only what belongs to the request's key."""
Configured = Annotated[Config, Depends(_config)]
