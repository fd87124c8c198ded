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
from sandpool.store import blobs, webhook_secrets, webhooks
from sandpool.store.connection import AsyncConnection
from sandpool.store.results import stored_run
from sandpool.store.webhooks import DueWebhook
from sandpool_worker.metrics import Metrics
from sandpool_worker.webhooks import judge0_callback, standard

logger = logging.getLogger(__name__)

_ANSWER_WITHIN_S = 15
_HOLD_S = _ANSWER_WITHIN_S + 5
"""If its sender dies, a webhook is sent again after this long."""
_MAX_CONCURRENT = 64
_POLL_EVERY_S = 0.25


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
            if len(sending) >= _MAX_CONCURRENT:
                await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)
            with suppress(SandpoolError):  # The periodic tasks report an outage.
                hook = await self._redis.run(webhooks.take(_HOLD_S), 0)
            if hook:
                task = asyncio.create_task(self._send(hook))
                sending.add(task)
                task.add_done_callback(sending.discard)
            elif last_round:
                break
            else:
                await asyncio.sleep(_POLL_EVERY_S)
        await asyncio.gather(*sending)
        await self._redis.close()

    async def _send(self, hook: DueWebhook) -> None:
        with about_job(hook.subject_id, hook.record.get("owner", "")):
            try:
                await self._try_once(hook)
            except Exception as error:
                unexpected = not isinstance(error, SandpoolError)
                logger.warning("Its webhook will be tried again. %s", error, exc_info=unexpected)

    async def _try_once(self, hook: DueWebhook) -> None:
        owner = hook.record.get("owner", "")
        secrets = await self._redis.run(webhook_secrets.signing(self._settings, owner))
        is_judge0 = hook.record.get("webhook_format") == "judge0"
        try:
            delivery = await self._deliver(hook, secrets, is_judge0)
        except Exception as error:
            if isinstance(error, BlobStoreError | RedisUnavailable) and not _has_expired(hook):
                raise  # Our own outage does not count as a try.
            # It counts as a try, or it would be tried for ever.
            logger.exception("Its webhook could not be sent.")
            cause = f"The worker met a {type(error).__name__}; see its log."
            delivery = Delivery(at=datetime.now(UTC), error=cause)
        rule = judge0_callback.next_step if is_judge0 else standard.next_step
        state, retry_in_s = rule(delivery, int(hook.record["tries"]))
        await self._redis.run(webhooks.report(hook, delivery, state, retry_in_s), _HOLD_S)
        self._metrics.webhooks.labels(state).inc()
        level = logging.INFO if state == "delivered" else logging.WARNING
        logger.log(level, "Its webhook is %s: %s", state, delivery.error or delivery.status_code)

    async def _deliver(self, hook: DueWebhook, secrets: list[str], is_judge0: bool) -> Delivery:
        from sandpool_worker.webhooks.transport import Message, send  # httpx is slow to import.

        if is_judge0:
            method, body, timeout_s = "PUT", await self._callback_body(hook), CALLBACK_TIMEOUT_S
        else:
            method, body, timeout_s = "POST", standard.body_of(hook), _ANSWER_WITHIN_S
        headers = standard.signed_headers(hook, body, secrets, int(time.time()))
        message = Message(method, body, headers)
        return await send(hook.record["webhook"], message, self._settings.webhook_allow, timeout_s)

    async def _callback_body(self, hook: DueWebhook) -> bytes:
        if not stored_run(hook.record).leads_to_blobs:
            return judge0_callback.body_of(hook, None)
        async with self._reading:  # A result is loaded whole, so only one at a time.
            storage = await self._redis.run(blobs.find(self._settings.blob_store))
            return await asyncio.to_thread(judge0_callback.body_of, hook, storage.open)


def _has_expired(hook: DueWebhook) -> bool:
    """Whether the result's blobs may be gone for good."""
    return time.time() * 1000 > int(hook.record["finished_at"]) + int(hook.record["ttl_ms"])
