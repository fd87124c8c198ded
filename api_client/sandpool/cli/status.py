"""`sandpool status`, `sandpool runtimes` and `sandpool webhook-secret`."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sandpool.cli.options import AsJson
from sandpool.cli.terminal import duration, print_json, print_table, printable
from sandpool.client.sync import Client
from sandpool.discovery import has_shared_queue
from sandpool.formatting import counted
from sandpool.models.reports import FleetStatus, WorkerInfo
from sandpool.models.runtime import RuntimeInfo
from sandpool.models.session import SessionInfo
from sandpool.runtimes import load_runtimes
from sandpool.settings import load_settings


def status(as_json: AsJson = False) -> None:
    """Show workers, queues, sessions, and why jobs wait."""
    with Client() as client:
        fleet = client.status()
    if as_json:
        print_json(fleet)
        return
    slots = counted(sum(worker.slots for worker in fleet.workers), "slot")
    print(
        f"{counted(len(fleet.workers), 'worker')} with {slots}. "
        f"Jobs: {fleet.running} running, {fleet.queued} queued, {fleet.failed} failed."
    )
    if fleet.workers:
        print()
        header = ("WORKER", "STATE", "BUSY", "WARM", "FREE MEMORY", "VERSION", "RUNTIMES")
        print_table(header, map(_worker_row, fleet.workers))
    if fleet.queues:
        print()
        depths = [(queue.runtime, queue.priority, queue.jobs) for queue in fleet.queues]
        print_table(("RUNTIME", "PRIORITY", "QUEUED"), depths)
    if fleet.sessions:
        print()
        columns = ("SESSION", "RUNTIME", "WORKER", "MEMORY", "CALLS", "STATE")
        print_table(columns, map(_session_row, fleet.sessions))
    for remark in _remarks(fleet):
        print("\n" + printable(remark, keep="\n"))


def runtimes(as_json: AsJson = False) -> None:
    """List the runtimes that a job may name."""
    settings = load_settings()
    workers = None
    if has_shared_queue(settings):
        with Client() as client:
            known, workers = list(client.runtimes().values()), client.status().workers
    else:
        known = [runtime.info for _, runtime in sorted(load_runtimes(settings.runtimes).items())]
    if as_json:
        print_json(known)
    else:
        header = ("NAME", "EXTENSIONS", "TIMEOUT", "MEMORY", "WORKERS", "DESCRIPTION")
        print_table(header, [_runtime_row(runtime, workers) for runtime in known])


def webhook_secret(as_json: AsJson = False) -> None:
    """Print the secret that webhooks are signed with."""
    with Client() as client:
        secret = client.webhook_secret()
    if as_json:
        print_json({"secret": secret})
    else:
        print(secret)


def _worker_row(worker: WorkerInfo) -> tuple[object, ...]:
    return (
        *(worker.name, worker.state, f"{worker.busy}/{worker.slots}", worker.warm),
        *(f"{worker.memory_free_mb}/{worker.memory_mb} MB", worker.version),
        ", ".join(worker.runtimes) or "-",
    )


def _session_row(session: SessionInfo) -> tuple[object, ...]:
    idle_s = max(0, (datetime.now(UTC) - session.used_at).total_seconds())
    return (
        *(session.id, session.runtime, session.worker, f"{session.memory_mb} MB", session.calls),
        "busy" if session.busy else f"idle {duration(idle_s)}",
    )


def _remarks(fleet: FleetStatus) -> Iterator[str]:
    if job := fleet.oldest_waiting:
        waited = duration(fleet.oldest_waiting_s or 0)
        yield f"The oldest waiting job is {job.id} ({job.runtime}, {waited}).\n{job.message}"
    elif not fleet.workers:
        yield "No worker is running; start one with `sandpool worker`."
    for worker in fleet.workers:
        for name, line in worker.building.items():
            yield f"Worker {worker.name} is building the {name} image: {line}"
        for problem in (worker.problem, worker.blob_problem, *worker.runtime_problems.values()):
            if problem:
                yield f"Warning: worker {worker.name}: {problem}"
    for warning in fleet.warnings:
        yield f"Warning: {warning}"


def _runtime_row(runtime: RuntimeInfo, workers: list[WorkerInfo] | None) -> tuple[object, ...]:
    return (
        *(runtime.name, " ".join(runtime.extensions) or "-"),
        *(f"{runtime.limits.timeout_s:g} s", f"{runtime.limits.memory_mb} MB"),
        "-" if workers is None else sum(runtime.name in worker.runtimes for worker in workers),
        runtime.description + (" (with network)" if runtime.network else ""),
    )
