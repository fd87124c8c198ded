"""The state and helpers that all the verbs of the Redis transport share."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from sandpool.errors import InvalidJob
from sandpool.local.stack import LocalStack
from sandpool.models.result import CaseResult, Result
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool.store import blobs, fleet, owners
from sandpool.store.blobs.base import BlobStorage
from sandpool.store.commands import Blocking, Operation, Pause, T, blocking
from sandpool.store.connection import AsyncConnection, Connection
from sandpool.store.owners import NO_CEILINGS, Ceilings, CeilingsChanged
from sandpool.store.records import Record, StoredCase, StoredRun
from sandpool.store.results import ResultReader, stored_run
from sandpool.transport.base import Transport
from sandpool.webhook_targets import resolve_target

_CONFIG_FRESH_FOR_S = 5
_MAX_CACHED_OWNERS = 10_000

logger = logging.getLogger("sandpool")


class RedisContext(Transport):
    """The base of `RedisTransport`: its settings, its cache, and access to the blob store."""

    def __init__(self, settings: Settings, stack: LocalStack | None = None) -> None:
        self.settings = settings
        self._stack = stack
        self._logged = {""}
        self._root = self
        """The original, which holds the cache for its scoped copies too."""
        self._config: tuple[float, fleet.FleetConfig] | None = None
        self._ceilings: dict[str, Ceilings] = {}
        """Of the owners that have any. Scoped copies share it."""

    def driver(self) -> Connection:
        return Connection(self.settings)

    def async_driver(self) -> AsyncConnection:
        return AsyncConnection(self.settings)

    def pause(self, seconds: float) -> Operation[None]:
        yield Pause(seconds)

    def blocking(self, function: Callable[[], T]) -> Operation[T]:
        return blocking(function)

    def published(self, *, fresh: bool = False) -> Operation[fleet.FleetConfig]:
        """The policy and runtimes that the workers have published, cached for a few seconds."""
        cached = self._root._config
        if cached and not fresh and time.monotonic() - cached[0] < _CONFIG_FRESH_FOR_S:
            return cached[1]
        return (yield from self.read_published())[0]

    def read_published(self) -> Operation[tuple[fleet.FleetConfig, Ceilings]]:
        """What the workers have published, and this owner's ceilings. It renews both caches."""
        found, ceilings = yield from fleet.published(self.settings)
        self._remember(self.owner, ceilings)
        if not found.runtimes:  # Jobs may be queued before the first worker has started.
            shipped = load_runtimes(self.settings.runtimes)
            found = replace(found, runtimes={name: each.info for name, each in shipped.items()})
        self._root._config = time.monotonic(), found
        return found, ceilings

    def under_ceilings(
        self, owner: str, attempt: Callable[[Ceilings], Operation[T]]
    ) -> Operation[T]:
        """Run `attempt` with the owner's cached ceilings, and again if they prove out of date.

        Redis compares them as it accepts the work, so a change applies at once, and costs a round
        trip only when there has been one.
        """
        ceilings = self._ceilings.get(owner, NO_CEILINGS)
        while True:
            try:
                return (yield from attempt(ceilings))
            except (InvalidJob, CeilingsChanged) as refusal:
                used, ceilings = ceilings, (yield from owners.ceilings(owner))
                self._remember(owner, ceilings)
                if ceilings == used and isinstance(refusal, InvalidJob):
                    raise

    def _remember(self, owner: str, ceilings: Ceilings) -> None:
        if ceilings == NO_CEILINGS:
            self._ceilings.pop(owner, None)
            return
        if len(self._ceilings) >= _MAX_CACHED_OWNERS:
            self._ceilings.clear()
        self._ceilings[owner] = ceilings

    def check_webhook(self, url: str, allow: str) -> Operation[None]:
        """Raise `InvalidJob` if the URL leads to an address that webhooks may not reach."""
        with suppress(OSError):  # The name may resolve later, or only where the workers are.
            yield Blocking(partial(resolve_target, url, allow), open_ended=True)

    def on_idle(self) -> Operation[None]:
        """After an empty read: raise if the embedded stack has died, and log what it is doing."""
        if self._stack is None:
            return
        self._stack.check()
        for worker in (yield from fleet.workers()):
            lines = {f"Building the {n} image, which happens only once." for n in worker.building}
            for line in {*lines, worker.problem or "", worker.blob_problem or ""} - self._logged:
                self._logged.add(line)
                logger.warning("sandpool: %s", line)

    def blob_storage(self) -> Operation[BlobStorage]:
        return blobs.find(self.settings.blob_store)

    def blob_opener(self, storage: BlobStorage) -> Callable[[str], BinaryIO]:
        """A function from a digest to the open blob, for a `File` to keep."""
        return partial(_open, storage, self._stack.files if self._stack else None)

    def load_result(self, job_id: str, record: Record) -> Operation[Result]:
        run = stored_run(record)
        return self.load(job_id, run, lambda reader: reader.result(record, run))

    def load_case(self, job_id: str, index: int, case_json: bytes) -> Operation[CaseResult]:
        stored = StoredCase.model_validate_json(case_json)
        return self.load(job_id, stored, lambda reader: reader.case(index, stored))

    def load(self, job_id: str, run: StoredRun, read: Callable[[ResultReader], T]) -> Operation[T]:
        """Call `read` with a reader, which uses the blob store only if `run` refers to a blob."""
        if not run.leads_to_blobs:
            return read(ResultReader(job_id, decodes_output=self.decodes_output))
        open_blob = self.blob_opener((yield from self.blob_storage()))
        reader = ResultReader(job_id, open_blob, self.decodes_output)
        return (yield from blocking(partial(read, reader)))


def _open(storage: BlobStorage, _keep_alive: object, digest: str) -> BinaryIO:
    """Open a blob. An embedded stack's blobs are deleted once nothing refers to `_keep_alive`."""
    return storage.open(digest)
