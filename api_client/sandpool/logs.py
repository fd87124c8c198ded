"""Logging for the worker and the HTTP server: text or JSON lines, tagged with the job's id."""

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
    """Tag every line that this thread logs inside the block."""
    token = _job_id.set(job_id)
    try:
        yield
    finally:
        _job_id.reset(token)


def set_up_logging(settings: Settings, package: str, worker: str | None = None) -> None:
    """Log to stderr: `package` at the configured level, and everything else from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(worker, as_json=settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger(package).setLevel(settings.log_level.upper())


class _Formatter(logging.Formatter):
    def __init__(self, worker: str | None, *, as_json: bool) -> None:
        super().__init__()
        self._worker = worker
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        job_id = _job_id.get()
        if not self._as_json:
            job = f"job {job_id}: " if job_id else ""
            return f"{time} {record.levelname:<7} {job}{super().format(record)}"
        line = {
            "time": time,
            "level": record.levelname.lower(),
            "worker": self._worker,
            "job_id": job_id,
            "message": record.getMessage(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})
