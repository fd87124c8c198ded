"""A webhook in Judge0's callback format: its body and its retry rule."""

import json
from collections.abc import Callable
from typing import BinaryIO

from sandpool import judge0
from sandpool.models.reports import Delivery
from sandpool.store.results import ResultReader, stored_run
from sandpool.store.webhooks import DueWebhook

_RETRY_AFTER_S = 1


def body_of(hook: DueWebhook, open_blob: Callable[[str], BinaryIO] | None) -> bytes:
    """Judge0's default fields, in base64. Unlike a standard webhook, it has all the output."""
    reader = ResultReader(hook.subject_id, open_blob, decodes_output=False)
    result = reader.result(hook.record, stored_run(hook.record))
    known = judge0.finished(result)
    fields = {name: known[name] for name in judge0.DEFAULT_FIELDS}
    return json.dumps(judge0.as_json_values(fields, encoded=True), separators=(",", ":")).encode()


def next_step(delivery: Delivery, earlier_tries: int) -> tuple[str, float]:
    """The state after this try, and how long until the next. Any answer at all is the end."""
    if delivery.status_code is not None:
        return "delivered" if 200 <= delivery.status_code < 300 else "abandoned", 0
    if earlier_tries + 1 >= judge0.CALLBACK_TRIES:
        return "abandoned", 0
    return "pending", _RETRY_AFTER_S
