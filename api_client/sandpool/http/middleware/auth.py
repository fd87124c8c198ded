"""The middleware that authenticates every request. It never calls Redis."""

import time
from collections.abc import Sequence

from fastapi import Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandpool import AsyncClient
from sandpool.http.config import Config, owner_of
from sandpool.http.dialect import Dialect
from sandpool.http.errors import ApiError, as_api_error
from sandpool.http.metrics import Metrics
from sandpool.http.middleware import origin
from sandpool.http.middleware.body_limit import LimitedBody

OPEN_PATHS = ("/health", "/ready", "/docs", "/openapi.json")
ASSETS_PATH = "/docs/assets"
_KEYLESS_OWNER = "anonymous"
"""The owner when there are no keys, so that the API never shows other owners' jobs."""


class AuthMiddleware:
    """Picks the dialect, checks origin and API key, limits the body, and records metrics."""

    def __init__(
        self,
        app: ASGIApp,
        config: Config,
        client: AsyncClient,
        dialects: Sequence[Dialect],
        metrics: Metrics,
    ) -> None:
        self._app = app
        self._config = config
        self._metrics = metrics
        self._dialects = sorted(dialects, key=lambda dialect: -len(dialect.prefix))
        self._callers = {
            owner: client.scoped(owner, max_queued=config.settings.max_queued_per_key)
            for owner in config.owners or [_KEYLESS_OWNER]
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, status, began = Request(scope), 0, time.monotonic()

        async def send_and_record(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        self._metrics.began()
        try:
            await self._app(scope, self._admit(request, receive).receive, send_and_record)
        except Exception as error:
            if status:
                raise  # The response has begun, so all that is left is to drop the connection.
            await (await render_error(request, error))(scope, receive, send_and_record)
        finally:
            self._metrics.ended(scope, status, time.monotonic() - began)

    def _admit(self, request: Request, receive: Receive) -> LimitedBody:
        path, state = request.scope["path"], request.state
        state.dialect = next(
            dialect
            for dialect in self._dialects
            if not dialect.prefix or f"{path}/".startswith(f"{dialect.prefix}/")
        )
        origin.check_host(request, self._config)
        origin.check_origin(request)
        if path not in OPEN_PATHS and not path.startswith(f"{ASSETS_PATH}/"):
            state.caller = self._caller(request, state.dialect)
        declared, caller = request.headers.get("content-length"), getattr(state, "caller", None)
        body = LimitedBody(receive, declared, self._config.max_body_bytes, caller)
        state.body = body
        return body

    def _caller(self, request: Request, dialect: Dialect) -> AsyncClient:
        if not self._config.owners:
            return self._callers[_KEYLESS_OWNER]
        key = dialect.key_of(request)
        if key and (caller := self._callers.get(owner_of(key))):
            return caller
        cause = "This API key is unknown" if key else "An API key is needed"
        raise ApiError(
            401,
            "unauthorized",
            f"{cause}; send one of SANDPOOL_API_KEYS, as in `Authorization: Bearer KEY`.",
            headers={"WWW-Authenticate": "Bearer"},
        )


async def render_error(request: Request, error: Exception) -> Response:
    dialect: Dialect = request.state.dialect
    return dialect.render(as_api_error(error))
