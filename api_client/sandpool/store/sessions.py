"""Sessions and their calls. The rules are in lua/sessions.lua; this adds types."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from sandpool.models.base import Frozen
from sandpool.models.session import SessionInfo
from sandpool.store import output
from sandpool.store.commands import Operation, ReadStream, as_text, call
from sandpool.store.jobs import Record, moment
from sandpool.store.records import FORMAT, Content, StoredRun, to_json


class SessionSpec(Frozen):
    runtime: str
    limits: dict[str, int | float | None]
    idle_timeout_s: float
    lifetime_s: float | None = None


class CallRequest(Frozen):
    """One call."""

    kind: Literal["open", "python", "shell", "write", "read", "list"]
    spec: SessionSpec | None = None
    """For `open`."""
    code: Content = Field(default_factory=Content)
    limits: dict[str, int | float | None] = Field(default_factory=dict)
    """Those that differ from the session's."""
    files: dict[str, Content] = Field(default_factory=dict)
    path: str = ""
    recursive: bool = True


@dataclass(frozen=True)
class CallMessage:
    """An entry of a worker's stream.

    One without a request says that its call was abandoned or, without a call too, that the session
    was closed.
    """

    entry_id: bytes
    session_id: str
    call_id: str
    request_json: bytes
    sent_at_ms: int


def create(
    session_id: str, worker: str, spec: SessionSpec, ttl_s: float, metadata: Mapping[str, object]
) -> Operation[None]:
    ttl_ms = max(1, round(ttl_s * 1000))
    yield from call(
        "create_session",
        *(session_id, worker, spec.runtime, to_json(spec), ttl_ms),
        json.dumps(metadata, ensure_ascii=False) if metadata else "",
    )


def send(
    session_id: str, call_id: str, request: CallRequest, digests: Collection[str]
) -> Operation[bool]:
    """Returns False if the session is unknown or has ended."""
    return bool(
        (yield from call("send_call", session_id, call_id, to_json(request), " ".join(digests)))
    )


def abandon(session_id: str, call_id: str) -> Operation[None]:
    """Have the call interrupted, or skipped if it has not begun."""
    yield from call("abandon_call", session_id, call_id)


def read(session_id: str) -> Operation[tuple[Record, bool]]:
    """The record, which has a `reason` once it has ended, and whether its worker is silent."""
    pairs, silent = yield from call("read_session", session_id)
    return as_text(pairs), bool(silent)


def end(session_id: str, reason: str, *, tell_worker: bool = False) -> Operation[None]:
    """The first reason stands. Calls that wait are answered as lost."""
    yield from call("end_session", session_id, reason, int(tell_worker))


def list_all() -> Operation[list[SessionInfo]]:
    records = [(id.decode(), as_text(pairs)) for id, pairs in (yield from call("list_sessions"))]
    infos = [describe(*each) for each in records if int(each[1].get("v", FORMAT + 1)) <= FORMAT]
    return sorted(infos, key=lambda info: info.opened_at)


def describe(session_id: str, record: Record) -> SessionInfo:
    spec = SessionSpec.model_validate_json(record["spec"])
    return SessionInfo(
        id=session_id,
        runtime=spec.runtime,
        worker=record["worker"],
        opened_at=moment(record["opened_at"]),
        used_at=moment(record["used_at"]),
        busy=bool(record["waiting"]),
        calls=max(0, int(record["calls"]) - 1),  # The first opened it.
        memory_mb=int(spec.limits["memory_mb"] or 0),
        idle_timeout_s=spec.idle_timeout_s,
        lifetime_s=spec.lifetime_s,
        metadata=json.loads(record.get("metadata", "{}")),
    )


def receive(worker: str, after: bytes, wait_s: float) -> Operation[list[CallMessage]]:
    reply = yield ReadStream(f"calls:{worker}", after, 100, wait_s)
    return [
        CallMessage(
            entry_id,
            entry[b"session"].decode(),
            entry.get(b"call", b"").decode(),
            entry.get(b"request", b""),
            int(entry.get(b"sent_at", 0)),
        )
        for entry_id, entry in (reply[0][1] if reply else ())
    ]


def begin(worker: str, posted: CallMessage) -> Operation[int | None]:
    """Take the entry off the stream. Returns the time, or None if its session has ended."""
    started_at_ms: int | None = yield from call(
        "begin_call", worker, posted.entry_id, posted.session_id
    )
    return started_at_ms


def add_output(call_id: str, chunks: list[output.Chunk]) -> Operation[None]:
    yield from call("call_output", call_id, output.pack(chunks))


def answer(
    posted: CallMessage,
    started_at_ms: int,
    run: StoredRun,
    unsent: Sequence[output.Chunk] = (),
    ending: str = "",
) -> Operation[None]:
    """With an `ending`, the session ends for that reason in the same step."""
    yield from call(
        "answer_call",
        *(posted.session_id, posted.call_id, to_json(run), " ".join(run.digests)),
        *(posted.sent_at_ms, started_at_ms),
        *(int(run.interleaves), output.pack(unsent) if run.interleaves else b"", ending),
    )


def sync(worker: str) -> Operation[set[str]]:
    """End the sessions of dead workers, and return those that this one still has."""
    return {id.decode() for id in (yield from call("sync_sessions", worker))}


def end_all(worker: str, reason: str) -> Operation[None]:
    yield from call("end_sessions_of", worker, reason)
