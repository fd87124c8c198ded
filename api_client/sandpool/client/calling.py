"""One call on a session, from sending it to its result."""

import time
import uuid
from collections.abc import Collection, Iterable
from functools import partial
from itertools import chain

from sandpool.client import waiting
from sandpool.client.core import ClientContext
from sandpool.client.joining import OutputJoiner
from sandpool.client.packing import CallBlobs
from sandpool.errors import NotFound, SessionLost
from sandpool.models.result import Event, Result
from sandpool.store import output, sessions
from sandpool.store.commands import Operation, ReadStream
from sandpool.store.records import Record, check_format
from sandpool.store.results import ResultReader, stored_run
from sandpool.store.sessions import CallRequest

# After a Redis outage every worker looks dead until its next heartbeat.
_SILENT_FOR_S = 3


class Call:
    def __init__(
        self,
        core: ClientContext,
        session_id: str,
        request: CallRequest,
        blobs: CallBlobs | None = None,
    ) -> None:
        self.result: Result | None = None
        self._core = core
        self._session_id = session_id
        digests = blobs.digests if blobs else ()
        self._unsent: tuple[CallRequest, Collection[str]] | None = request, digests
        # The reservation that has a call's id ends when that call does.
        self._id = blobs.reservation_id if blobs else str(uuid.uuid4())
        self._after = b"0-0"
        self._output = OutputJoiner(attempt=1)
        self._silent_since: float | None = None

    def next_events(self) -> Operation[Iterable[Event]]:
        """Wait a little for more output, or for the result. Raises `SessionLost`."""
        if self._unsent:
            if not (yield from sessions.send(self._session_id, self._id, *self._unsent)):
                yield from read_open(self._session_id)
            self._unsent = None
        reply = yield ReadStream(f"events:{self._id}", self._after, 100, 1)
        events: list[Event] = []
        for self._after, entry in reply[0][1] if reply else ():
            if entry[b"type"] == b"output":
                for kind, offset, data in output.unpack(entry[b"chunks"]):
                    assert kind != "case"
                    events += self._output.add(kind, offset, data)
            elif entry[b"type"] == b"finished":
                self.result = yield from self._load(entry)
                return chain(events, self._output.rest(self.result))
            elif entry[b"type"] == b"lost":
                yield from read_open(self._session_id)
        if not reply:
            yield from self._check_worker()
        return events

    def complete(self) -> Operation[Result]:
        while self.result is None:
            yield from self.next_events()
        return self.result

    def abandon(self) -> Operation[None]:
        """The caller has left, so nobody should have to wait behind this call."""
        yield from sessions.abandon(self._session_id, self._id)

    def _load(self, entry: dict[bytes, bytes]) -> Operation[Result]:
        record = {name.decode(): value.decode() for name, value in entry.items()}
        run = stored_run(record)
        read = partial(ResultReader.result, record=record, run=run)
        return (yield from waiting.read_stored(self._core, self._id, run, read))

    def _check_worker(self) -> Operation[None]:
        """A session's only worker may have died with no other left to notice."""
        yield from waiting.watch_stack(self._core)
        record, silent = yield from sessions.read(self._session_id)
        self._silent_since = (self._silent_since or time.monotonic()) if silent else None
        if (yield ReadStream(f"events:{self._id}", self._after, 1, 0)):
            return  # It was answered meanwhile.
        if self._id not in record.get("waiting", self._id):
            yield from sessions.end(self._session_id, "Redis lost a call", tell_worker=True)
        elif self._silent_since and time.monotonic() - self._silent_since > _SILENT_FOR_S:
            reason = f"its worker, {record.get('worker')}, stopped answering"
            yield from sessions.end(self._session_id, reason, tell_worker=True)
        yield from read_open(self._session_id)


def read_open(session_id: str) -> Operation[Record]:
    """The record of a session that has not ended. Raises `SessionLost` or `NotFound`."""
    record, _ = yield from sessions.read(session_id)
    if "v" not in record:
        raise NotFound(
            f"There is no session {session_id[:80]!r}; check the id and SANDPOOL_NAMESPACE, or "
            "open a new one."
        )
    check_format(record["v"], f"session {session_id}")
    if reason := record.get("reason"):
        raise SessionLost(
            f"Session {session_id} has ended, since {reason}; open a new one, in which variables "
            "and files start anew.",
            reason,
        )
    return record
