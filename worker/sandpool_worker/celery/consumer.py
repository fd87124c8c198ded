"""The Celery worker: which queues it listens to, and its one task."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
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
from sandpool_worker.celery.app import WorkerTransport, make_app
from sandpool_worker.runner import TaskReport

_Line = tuple[str, str]
"""A tier and a runtime."""


class JobFailed(Exception):
    """Makes Flower show a `failed` job as a failure."""


class QueueOrder:
    """kombu's queue cycle. Tiers go in order; within one, runtimes take turns.

    A tier and runtime is one line of jobs, with a queue for each format. `oldest_in` names the
    queue to try first. When that is wrong, the runner puts the message back and it is corrected.
    """

    def __init__(
        self,
        listens_for: Callable[[str], bool],
        capacity: Capacity,
        watcher: PriorityWatcher,
        oldest_in: Mapping[_Line, str],
    ) -> None:
        self._listens_for = listens_for
        self._capacity = capacity
        self._watcher = watcher
        self._oldest_in = oldest_in
        self._lines: dict[_Line, list[str]] = {}

    def update(self, queues: Iterable[str]) -> None:
        self._lines = {}
        for queue in queues:
            self._lines.setdefault(parse_queue(queue), []).append(queue)

    def consume(self, _count: int) -> list[str]:
        """The queues to pop from next. With none, kombu asks again at its next turn."""
        taken = len(state.reserved_requests)  # Also those that have yet to reserve their slot.
        tiers: tuple[str, ...] = ()
        if self._capacity.has_room(taken, borrows=False):
            tiers = TIERS
        elif self._watcher.sees_borrower and self._capacity.has_room(taken, borrows=True):
            tiers = PREEMPTING_TIERS
        wanted = [line for line in self._lines if line[0] in tiers and self._listens_for(line[1])]
        return [queue for line in sorted(wanted, key=self._rank) for queue in self._queues(line)]

    def rotate(self, served: str) -> None:
        for line, queues in self._lines.items():
            if served in queues:
                self._lines[line] = self._lines.pop(line)
                return

    def _queues(self, line: _Line) -> list[str]:
        first = self._oldest_in.get(line)
        return sorted(self._lines[line], key=lambda queue: queue != first)

    def _rank(self, line: _Line) -> tuple[int, bool]:
        """A runtime whose job did not fit the memory has not had its turn."""
        tier, runtime = line
        return TIERS.index(tier), runtime != self._capacity.owed_to


class _QueueOrders:
    """Makes one for each channel. Flower asks for Celery's settings, this among them, as JSON."""

    def __init__(self, make: Callable[[], QueueOrder]) -> None:
        self._make = make

    def __call__(self) -> QueueOrder:
        return self._make()

    def __json__(self) -> str:
        return QueueOrder.__name__


class _PromptConsumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own pauses grow to 30 s, for which the worker would idle after an outage."""
        # A Unix socket's URL leaves no way to name it. As text, since Flower gets it as JSON.
        conn.transport_cls = f"{WorkerTransport.__module__}:{WorkerTransport.__name__}"
        return conn.ensure_connection(
            interval_start=0.1, interval_step=0.2, interval_max=1, callback=state.maybe_shutdown
        )


class CeleryWorker:
    """Runs on a thread of its own, so that the signals and the drain stay ours."""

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
        self._oldest_in: dict[_Line, str] = {}
        orders = _QueueOrders(lambda: QueueOrder(listens_for, capacity, watcher, self._oldest_in))
        self._app = make_app(settings, queue_order_strategy=orders)
        watcher.on_borrower = self.wake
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
            concurrency=2 * capacity.slots,  # Each may be lent.
            consumer_cls=_PromptConsumer,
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
        """Have it look again at which queues to listen to."""
        self._controller.consumer.call_soon(lambda: None)

    def stop(self, timeout_s: float) -> None:
        state.should_stop = 0  # type: ignore[assignment]  # The exit code.
        self.wake()
        self._thread.join(timeout_s)

    def tell_flower(self, task_id: str, status: str, cause: str) -> None:
        """Close the task of an attempt that left no result: its own worker may be dead."""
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
