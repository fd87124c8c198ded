"""The queue of webhooks to send, and their delivery logs. A typed wrapper of lua/webhooks.lua."""

from dataclasses import dataclass

from sandpool.models.reports import Delivery, WebhookInfo
from sandpool.store.commands import Operation, as_fields, call
from sandpool.store.records import Record, moment


@dataclass(frozen=True)
class DueWebhook:
    subject_id: str
    """The id of the job or the batch."""
    record: Record
    """A copy of the subject's record from when it ended, with `kind` and `tries`."""


def take(hold_s: float) -> Operation[DueWebhook | None]:
    """A webhook that is due. Unless it is reported on within `hold_s`, it comes due again."""
    reply = yield from call("take_webhook", hold_ms=round(hold_s * 1000))
    return DueWebhook(reply[0].decode(), as_fields(reply[1])) if reply else None


def report(
    hook: DueWebhook, delivery: Delivery, state: str, retry_in_s: float = 0
) -> Operation[None]:
    """Log one try. `state` is `delivered`, `abandoned`, or `pending` for another."""
    yield from call(
        "report_webhook",
        id=hook.subject_id,
        tries=hook.record["tries"],
        delivery=delivery.model_dump_json(),
        state=state,
        delay_ms=round(retry_in_s * 1000),
    )


def read(subject_id: str, subject: Record) -> Operation[WebhookInfo | None]:
    """The webhook of a job or a batch, if it has one."""
    if "webhook" not in subject:
        return None
    state, lines, next_try_ms = yield from call("read_webhook", id=subject_id)
    return WebhookInfo(
        url=subject["webhook"],
        state=state.decode() if state else "waiting",
        deliveries=[Delivery.model_validate_json(line) for line in (lines or b"").splitlines()],
        next_try_at=moment(round(float(next_try_ms))) if next_try_ms else None,
    )
