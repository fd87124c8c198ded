"""Routes for the secret that signs the caller's webhooks."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel

from sandpool.http.dialect import Caller
from sandpool.http.openapi import api_router
from sandpool.http.responses import reply
from sandpool.models.key import DEFAULT_OVERLAP_S, MAX_OVERLAP_S

router = api_router("/v1/webhook-secret", "webhooks")

_NO_STORE = {"Cache-Control": "no-store"}
_OverlapSeconds = Annotated[
    float, Query(ge=0, le=MAX_OVERLAP_S, description="How long the old secret goes on signing too.")
]


class WebhookSecret(BaseModel):
    secret: str


@router.get("", response_model=WebhookSecret)
async def read_webhook_secret(request: Request, caller: Caller) -> Response:
    """The secret that signs your webhooks. Only a named owner has one; for others this is 404."""
    # Without the owner's name, the client would fall back on the installation's secret.
    secret = await caller.webhook_secret(request.state.owner)
    return reply(WebhookSecret(secret=secret), 200, _NO_STORE)


@router.post("/rotate", response_model=WebhookSecret)
async def rotate_webhook_secret(
    caller: Caller, overlap_s: _OverlapSeconds = DEFAULT_OVERLAP_S
) -> Response:
    """Replace your webhook secret."""
    secret = await caller.rotate_webhook_secret(overlap_s=overlap_s)
    return reply(WebhookSecret(secret=secret), 200, _NO_STORE)
