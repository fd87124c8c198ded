"""Descriptions of a session and of the files in its workspace."""

from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from sandpool.models.base import Frozen


class SessionInfo(Frozen):
    """A session that has not ended."""

    id: str
    owner: str | None = None
    runtime: str
    worker: str
    opened_at: datetime
    used_at: datetime
    """When its last call began or ended."""
    busy: bool
    calls: int
    memory_mb: int
    idle_timeout_s: float
    lifetime_s: float | None = None
    metadata: dict[str, JsonValue] = Field(default_factory=dict)


class Entry(Frozen):
    """A directory entry in a session's workspace."""

    path: str
    kind: Literal["file", "folder", "link", "other"]
    size_bytes: int
