"""The Celery worker: which queues it consumes, in what order, and its one task."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from celery import Task
from celery.app import trace
from celery.exceptions import Ignore
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from kombu import Queue

from sandpool.logs import about_job
from sandpool.settings import Settings
from sandpool.store.queues import TASK_NAME, TIERS, parse_queue, queue_names
from sandpool_worker.admission import PREEMPTING_TIERS, Capacity, PriorityWatcher
from sandpool_worker.celery.app import make_app
from sandpool_worker.celery.transport import WorkerTransport
from sandpool_worker.runner import TaskReport

_Lane = tuple[str, str]
"""A tier and a runtime."""


class JobFailed(Exception):
    """Makes Flower show a `failed` job as a failure."""


@dataclass(repr=False)  # kombu keys its connection pools by the repr of their options.
class QueueOrder:
    """A kombu queue cycle: tiers are served in order, and within one, runtimes take turns.

    A lane has a queue for each job format. `_oldest_in` names the one to try first. When that is
    wrong, the runner puts the message back and reports the right one.
    """

    _listens_for: Callable[[str], bool]
    _capacity: Capacity
    _watcher: PriorityWatcher
    _oldest_in: Mapping[_Lane, str]
    _lanes: dict[_Lane, list[str]] = field(default_factory=dict)

    def __call__(self) -> "QueueOrder":
        """kombu calls this to get a cycle for each channel."""
        return replace(self, _lanes={})

    def __json__(self) -> str:
        """Flower asks for Celery's settings as JSON, and this is one of them."""
        return type(self).__name__

    def update(self, queues: Iterable[str]) -> None:
        self._lanes = {}
        for queue in queues:
            self._lanes.setdefault(parse_queue(queue), []).append(queue)

    def consume(self, _count: int) -> list[str]:
        """The queues to pop from next. With none, kombu asks again at its next turn."""
        taken = len(state.reserved_requests)  # Includes those yet to reserve their slot.
        tiers: tuple[str, ...] = ()
        if self._capacity.has_room(taken, preempts=False):
            tiers = TIERS
        elif self._watcher.urgent_job_waits and self._capacity.has_room(taken, preempts=True):
            tiers = PREEMPTING_TIERS
        wanted = [lane for lane in self._lanes if lane[0] in tiers and self._listens_for(lane[1])]
        return [queue for lane in sorted(wanted, key=self._rank) for queue in self._queues(lane)]

    def rotate(self, served: str) -> None:
        for lane, queues in self._lanes.items():
            if served in queues:
                self._lanes[lane] = self._lanes.pop(lane)
                return

    def _queues(self, lane: _Lane) -> list[str]:
        first = self._oldest_in.get(lane)
        return sorted(self._lanes[lane], key=lambda queue: queue != first)

    def _rank(self, lane: _Lane) -> tuple[int, bool]:
        """A runtime whose job did not fit in memory keeps its turn."""
        tier, runtime = lane
        return TIERS.index(tier), runtime != self._capacity.starved_runtime


class _ReconnectingConsumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Retry quickly. Celery's back-off grows to 30 s, idling the worker after an outage."""
        # A Unix socket URL cannot name a transport. Flower needs a string, to read it as JSON.
        conn.transport_cls = f"{WorkerTransport.__module__}:{WorkerTransport.__name__}"
        return conn.ensure_connection(
            interval_start=0.1, interval_step=0.2, interval_max=1, callback=state.maybe_shutdown
        )


class CeleryWorker:
    """Celery's worker, run on its own thread so that sandpool handles signals and draining."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        capacity: Capacity,
        watcher: PriorityWatcher,
        runtimes: Iterable[str],
        listens_for: Callable[[str], bool],
        handle: Callable[[str, str], TaskReport],
    ) -> None:
        # Celery wrongly warns that a setting which we do set will change its default.
        logging.getLogger("py.warnings").addFilter(lambda line: "Celery 6" not in line.getMessage())
        self.ready = threading.Event()
        self._hostname = f"sandpool@{name}"
        self._handle = handle
        self._oldest_in: dict[_Lane, str] = {}
        order = QueueOrder(listens_for, capacity, watcher, self._oldest_in)
        self._app = make_app(settings, queue_order_strategy=order)
        watcher.on_urgent_job = self.wake
        # Declaring a queue would be a write, which a full Redis refuses.
        self._app.conf.task_queues = [
            Queue(queue, routing_key=queue, no_declare=True) for queue in queue_names(runtimes)
        ]

        @self._app.task(name=TASK_NAME, bind=True, shared=False, throws=(JobFailed,))
        def run(task: "Task[..., str]", job_id: str) -> str:
            return self._run(job_id, str(task.request.id))

        trace.setup_worker_optimizations(self._app, self._hostname)
        self._controller: Any = WorkController(
            app=self._app,
            hostname=self._hostname,
            pool_cls="threads",
            concurrency=2 * capacity.slots,  # Each slot may also hold a preempted job.
            consumer_cls=_ReconnectingConsumer,
            without_mingle=True,
            without_gossip=True,
            ready_callback=lambda _: self.ready.set(),
            use_fast_trace_task=True,
        )
        self._thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Make the consumer choose its queues again."""
        self._controller.consumer.call_soon(lambda: None)

    def stop(self, timeout_s: float) -> None:
        state.should_stop = 0  # type: ignore[assignment]  # The exit code.
        self.wake()
        self._thread.join(timeout_s)

    def tell_flower(self, task_id: str, status: str, cause: str) -> None:
        """Send the final event of an attempt that left no result. Its worker may be dead."""
        event = "task-failed" if status == "failed" else "task-retried"
        dispatcher = self._controller.consumer.event_dispatcher
        with suppress(Exception):  # It is None, or broken, while Celery reconnects.
            dispatcher.send(event, uuid=task_id, exception=cause, traceback="")

    def _run(self, job_id: str, task_id: str) -> str:
        with about_job(job_id):
            report = self._handle(job_id, task_id)
        if report.queue_ahead:
            self._oldest_in[parse_queue(report.queue_ahead)] = report.queue_ahead
        summary = f"{report.runtime} {report.status}".strip()
        if report.status == "failed":
            raise JobFailed(f"{summary}: {report.cause}")
        if report.status in ("queued", "lost"):
            self.tell_flower(task_id, report.status, f"{report.runtime}: {report.cause}")
            raise Ignore
        return summary
