"""A webhook in the Standard Webhooks format: its body, signature and retry rule."""

import base64
import hmac
import json
from typing import Any

from sandpool.models.reports import Delivery
from sandpool.store.jobs import batch_counts
from sandpool.store.records import moment
from sandpool.store.results import ResultReader, stored_run
from sandpool.store.webhooks import DueWebhook

RETRY_AFTER_S = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600)
_GONE = 410


def body_of(hook: DueWebhook) -> bytes:
    """The same bytes at every try."""
    kind = hook.record["kind"]
    message = {
        "type": f"{kind}.finished",
        "timestamp": moment(hook.record["finished_at"]).isoformat(timespec="milliseconds"),
        "data": _job_data(hook) if kind == "job" else _batch_data(hook),
    }
    return json.dumps(message, separators=(",", ":")).encode()


def signed_headers(hook: DueWebhook, body: bytes, secrets: list[str], now_s: int) -> dict[str, str]:
    """The headers, with a signature for each secret. A receiver accepts any one of them."""
    message_id = f"msg_{hook.subject_id}"  # Receivers use it to detect duplicates.
    signed = f"{message_id}.{now_s}.".encode() + body
    keys = (base64.b64decode(secret.removeprefix("whsec_")) for secret in secrets)
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(now_s),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }


def next_step(delivery: Delivery, earlier_tries: int) -> tuple[str, float]:
    """The webhook's state after this try, and how long until the next."""
    if delivery.status_code is not None and 200 <= delivery.status_code < 300:
        return "delivered", 0
    if delivery.status_code == _GONE or earlier_tries >= len(RETRY_AFTER_S):
        return "abandoned", 0
    return "pending", RETRY_AFTER_S[earlier_tries]


def _job_data(hook: DueWebhook) -> dict[str, Any]:
    """The result. What is too large to be kept in Redis is null."""
    run = stored_run(hook.record)
    result = ResultReader(hook.subject_id).result(hook.record, run)
    parts = {"stdout": run.stdout, "stderr": run.stderr, "cases": run.cases}
    # Cases may name further blobs, so they are left to `client.job(id).result()`.
    large = [name for name, part in parts.items() if part and (part.sha256 or name == "cases")]
    return result.model_dump(mode="json") | dict.fromkeys(large)


def _batch_data(hook: DueWebhook) -> dict[str, Any]:
    total = int(hook.record["total"])
    return {"batch_id": hook.subject_id, "total": total, "statuses": batch_counts(hook.record)}
