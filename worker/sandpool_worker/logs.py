"""Log lines that carry the job's id, as text or as JSON."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from sandpool.settings import Settings

_job_id: ContextVar[str | None] = ContextVar("job_id", default=None)


@contextmanager
def about_job(job_id: str) -> Iterator[None]:
    """Mark every line that this thread logs meanwhile."""
    token = _job_id.set(job_id)
    try:
        yield
    finally:
        _job_id.reset(token)


def set_up_logging(settings: Settings, worker: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(worker) if settings.log_format == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("sandpool_worker").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
    # Its only warning is a wrong one: that a setting which we do give will change its default.
    logging.getLogger("py.warnings").addFilter(lambda line: "Celery 6" not in line.getMessage())


def _time_of(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        job = f"job {_job_id.get()}: " if _job_id.get() else ""
        return f"{_time_of(record)} {record.levelname:<7} {job}{super().format(record)}"


class _Json(logging.Formatter):
    def __init__(self, worker: str) -> None:
        super().__init__()
        self._worker = worker

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _time_of(record),
            "level": record.levelname.lower(),
            "worker": self._worker,
            "job_id": _job_id.get(),
            "message": record.getMessage(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})
