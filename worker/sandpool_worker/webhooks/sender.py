"""Takes due webhooks from Redis, sends them, and schedules the next try."""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from sandpool.errors import BlobStoreError, RedisUnavailable, SandpoolError
from sandpool.judge0 import CALLBACK_TIMEOUT_S
from sandpool.logs import about_job
from sandpool.models.reports import Delivery
from sandpool.settings import Settings
from sandpool.store import blobs, fleet, webhooks
from sandpool.store.connection import AsyncConnection
from sandpool.store.webhooks import DueWebhook
from sandpool_worker.metrics import Metrics
from sandpool_worker.webhooks import callback
from sandpool_worker.webhooks.message import body_of, signed_headers

logger = logging.getLogger(__name__)

RETRY_AFTER_S = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600)
_ANSWER_WITHIN_S = 15
_HOLD_S = _ANSWER_WITHIN_S + 5
"""If its sender dies, a webhook is sent again after this long."""
_MOST_AT_ONCE = 64
_LOOK_EVERY_S = 0.25
_GONE = 410


class WebhookSender:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._redis = AsyncConnection(settings)
        self._stopping = False
        self._reading = asyncio.Lock()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="webhooks", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout_s: float) -> None:
        """Send what is due, for at most `timeout_s`. The rest stays in Redis for other workers."""
        self._stopping = True
        self._thread.join(timeout_s)

    async def _serve(self) -> None:
        sending: set[asyncio.Task[None]] = set()
        while True:
            last_round, hook = self._stopping, None
            if len(sending) >= _MOST_AT_ONCE:
                await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)
            with suppress(SandpoolError):  # The other duties report an outage.
                hook = await self._redis.run(webhooks.take(_HOLD_S), 0)
            if hook:
                task = asyncio.create_task(self._send(hook))
                sending.add(task)
                task.add_done_callback(sending.discard)
            elif last_round:
                break
            else:
                await asyncio.sleep(_LOOK_EVERY_S)
        await asyncio.gather(*sending)
        await self._redis.close()

    async def _send(self, hook: DueWebhook) -> None:
        with about_job(hook.subject_id):
            try:
                await self._try_once(hook)
            except Exception as error:
                unforeseen = not isinstance(error, SandpoolError)
                logger.warning("Its webhook will be tried again. %s", error, exc_info=unforeseen)

    async def _try_once(self, hook: DueWebhook) -> None:
        secret = await self._redis.run(fleet.webhook_secret(self._settings))
        try:
            delivery = await self._deliver(hook, secret)
        except Exception as error:
            if isinstance(error, BlobStoreError | RedisUnavailable) and not _has_expired(hook):
                raise  # An outage of ours takes none of the receiver's tries.
            # It counts as a try, or it would be tried for ever.
            logger.exception("Its webhook could not be sent.")
            cause = f"The worker met a {type(error).__name__}; see its log."
            delivery = Delivery(at=datetime.now(UTC), error=cause)
        rule = callback.next_step if callback.is_callback(hook) else next_step
        state, retry_in_s = rule(delivery, int(hook.record["tries"]))
        await self._redis.run(webhooks.report(hook, delivery, state, retry_in_s), _HOLD_S)
        self._metrics.tried_webhook(state)
        level = logging.INFO if state == "delivered" else logging.WARNING
        logger.log(level, "Its webhook is %s: %s", state, delivery.error or delivery.status_code)

    async def _deliver(self, hook: DueWebhook, secret: str) -> Delivery:
        from sandpool_worker.webhooks.transport import Message, send  # httpx is slow to import.

        if callback.is_callback(hook):
            method, body, timeout_s = "PUT", await self._callback_body(hook), CALLBACK_TIMEOUT_S
        else:
            method, body, timeout_s = "POST", body_of(hook), _ANSWER_WITHIN_S
        message = Message(method, body, signed_headers(hook, body, secret, int(time.time())))
        return await send(hook.record["webhook"], message, self._settings.webhook_allow, timeout_s)

    async def _callback_body(self, hook: DueWebhook) -> bytes:
        if not callback.needs_blobs(hook):
            return callback.body_of(hook, None)
        async with self._reading:  # A result is loaded whole, so only one at a time.
            folder = await self._redis.run(blobs.find(self._settings.blob_store))
            return await asyncio.to_thread(callback.body_of, hook, folder.open)


def _has_expired(hook: DueWebhook) -> bool:
    """Whether the result's blobs may be gone for good."""
    return time.time() * 1000 > int(hook.record["finished_at"]) + int(hook.record["ttl_ms"])


def next_step(delivery: Delivery, earlier_tries: int) -> tuple[str, float]:
    """The webhook's state after this try, and how long until the next."""
    if delivery.status_code is not None and 200 <= delivery.status_code < 300:
        return "delivered", 0
    if delivery.status_code == _GONE or earlier_tries >= len(RETRY_AFTER_S):
        return "abandoned", 0
    return "pending", RETRY_AFTER_S[earlier_tries]
