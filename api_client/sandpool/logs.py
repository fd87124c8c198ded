"""Logging for the worker and the HTTP server: text or JSON lines, tagged with job and owner."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

from sandpool.settings import Settings

_tags: ContextVar[Mapping[str, str]] = ContextVar("tags", default=MappingProxyType({}))


def about_job(job_id: str, owner: str = "") -> AbstractContextManager[None]:
    """Tag every line that this thread logs inside the block."""
    return _tagged(owner=owner, job_id=job_id)


def about_session(session_id: str, owner: str = "") -> AbstractContextManager[None]:
    """As `about_job`. A text line shows only the owner, since its message names the session."""
    return _tagged(owner=owner, session_id=session_id)


@contextmanager
def _tagged(**tags: str) -> Iterator[None]:
    token = _tags.set({name: value for name, value in tags.items() if value})
    try:
        yield
    finally:
        _tags.reset(token)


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
        tags = _tags.get()
        if not self._as_json:
            owner = f"owner {tags['owner']}: " if "owner" in tags else ""
            job = f"job {tags['job_id']}: " if "job_id" in tags else ""
            return f"{time} {record.levelname:<7} {owner}{job}{super().format(record)}"
        line = {
            "time": time,
            "level": record.levelname.lower(),
            "worker": self._worker,
            **tags,
            "message": record.getMessage(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})
