"""The jobs that are queued or running, followed all at once."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from sandpool import CaseResult, Client, Handle, NotFound, Result, SandpoolError
from sandpool.evals.jobs import SampleBatch

News = tuple[str, CaseResult | Result]

_LISTENERS_END_WITHIN_S = 3


class Flight:
    """A thread for each job only listens. All else happens in the caller's, where Ctrl-C lands."""

    def __init__(self, client: Client) -> None:
        self.parcels: dict[str, SampleBatch] = {}
        """By job id, oldest first."""
        self._client = client
        self._news: SimpleQueue[tuple[str, CaseResult | Result | Exception]] = SimpleQueue()
        self._sending: SampleBatch | None = None
        self._listeners: list[threading.Thread] = []

    def send(self, parcel: SampleBatch) -> str:
        """Queue the parcel's job, and return its id."""
        self._sending = parcel
        try:
            handle = self._client.submit(parcel.job)
        except SandpoolError:
            self._sending = None
            raise
        self.parcels[handle.id] = parcel
        self._sending = None
        listener = threading.Thread(target=self._follow, args=[handle], daemon=True)
        listener.start()
        self._listeners = [*filter(threading.Thread.is_alive, self._listeners), listener]
        return handle.id

    def news(self, timeout_s: float) -> Iterator[News]:
        """What has come, after a wait for the first. A job's last news is its `Result`."""
        with suppress(Empty):
            while True:
                job_id, news = self._news.get(timeout=timeout_s)
                if isinstance(news, Exception):
                    raise news
                yield job_id, news
                timeout_s = 0

    def why_waiting(self) -> str:
        """Why the oldest job has not started, if no other has either."""
        with suppress(SandpoolError):  # The listeners bear with an outage, and report a long one.
            handles = [self._client.job(job_id) for job_id in self.parcels]
            if handles and all(handle.status() == "queued" for handle in handles):
                return handles[0].info().message
        return ""

    def cancel(self) -> None:
        """Stop every job. A Redis that is away must not hide why the eval is stopping."""
        with suppress(SandpoolError):
            if self.parcels:
                self._client.cancel(list(self.parcels))
            if self._sending:  # It may have been queued. If so, its key leads to that same job.
                self._client.submit(self._sending.job).cancel()
        # The cancel wakes them, and one that is at work as Python exits can abort the process.
        deadline = time.monotonic() + _LISTENERS_END_WITHIN_S
        for listener in self._listeners:
            listener.join(max(0, deadline - time.monotonic()))

    def _follow(self, handle: Handle) -> None:
        try:
            for event in handle.events():
                if news := event.case or event.result:
                    self._news.put((handle.id, news))
        except NotFound as error:
            self._news.put((handle.id, Result(status="failed", message=str(error))))
        except Exception as error:
            self._news.put((handle.id, error))
