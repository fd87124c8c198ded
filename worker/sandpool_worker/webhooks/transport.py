"""One HTTP request to a webhook's receiver."""

import asyncio
import functools
import ssl
from datetime import UTC, datetime
from typing import NamedTuple

import httpx

from sandpool.errors import InvalidJob
from sandpool.models.reports import Delivery
from sandpool.threads import in_own_thread
from sandpool.version import __version__
from sandpool.webhook_targets import resolve_target

_CONNECT_WITHIN_S = 5


class Message(NamedTuple):
    method: str
    body: bytes
    headers: dict[str, str]


async def send(url: str, message: Message, allow: str, timeout_s: float) -> Delivery:
    """Send the request. A failure is recorded in the delivery, and never raised."""
    at = datetime.now(UTC)
    try:
        # One overall deadline, because a receiver could trickle its reply for ever.
        async with asyncio.timeout(timeout_s):
            addresses = await in_own_thread(functools.partial(resolve_target, url, allow))
            code = await _send_to_any(addresses, httpx.URL(url), message)
    except TimeoutError:
        return Delivery(at=at, error=f"No answer within {timeout_s:g} s.")
    except (InvalidJob, OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
        return Delivery(at=at, error=(str(error) or type(error).__name__)[:300])
    redirected = "Redirects are not followed; give the final URL." if 300 <= code < 400 else None
    return Delivery(at=at, status_code=code, error=redirected)


async def _send_to_any(addresses: list[str], url: httpx.URL, message: Message) -> int:
    for address in addresses[:-1]:
        try:
            return await _send_to(address, url, message)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await _send_to(addresses[-1], url, message)


async def _send_to(address: str, url: httpx.URL, message: Message) -> int:
    """Connect to the address that was checked, which prevents DNS rebinding."""
    timeout = httpx.Timeout(None, connect=_CONNECT_WITHIN_S)
    # No proxy from the environment: it would resolve the name again.
    async with (
        httpx.AsyncClient(verify=_tls(), trust_env=False, timeout=timeout) as client,
        client.stream(
            message.method,
            url.copy_with(host=address),
            content=message.body,
            headers={"host": url.netloc.decode(), "user-agent": f"sandpool/{__version__}"}
            | message.headers,
            extensions={"sni_hostname": url.raw_host.decode()},
        ) as response,
    ):
        return response.status_code  # The reply's body is never read.


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
