"""Why a queued job has not started."""

from collections.abc import Sequence

from sandpool.models.reports import WorkerInfo
from sandpool.store import fleet, jobs
from sandpool.store.commands import Operation
from sandpool.store.outlines import StoredSpec


def why_waiting(job_id: str, workers: Sequence[WorkerInfo] | None = None) -> Operation[str]:
    """One sentence, with the remedy if somebody has to act."""
    (job,) = yield from jobs.read_jobs([job_id], "v spec message blobs needs_blobs")
    if not job:
        return ""
    outline = StoredSpec.parse(int(job["v"]), job["spec"]).outline
    memory_mb = outline.program.run_limits.memory_mb
    if workers is None:
        workers = yield from fleet.workers()
    if workers and not (workers := [each for each in workers if each.job_format >= int(job["v"])]):
        return "Its spec is too large for the release that the workers run; upgrade one of them."
    needs_blobs = "blobs" in job or "needs_blobs" in job
    names = [program.runtime for program in outline.programs]
    able = [worker for worker in workers if set(names) <= set(worker.runtimes)]
    rarest = min(names, key=lambda name: sum(name in worker.runtimes for worker in workers))
    obstacle = _no_worker(workers, able, rarest) or _no_fit_worker(able, memory_mb, needs_blobs)
    if obstacle:
        return obstacle
    ahead, delay_s = yield from jobs.position(job_id)
    if delay_s and "message" in job:
        return f"It will be tried again in {delay_s:.0f} s. {job['message']}"
    ready = [worker for worker in able if worker.state == "ready"]
    slots, busy = sum(each.slots for each in ready), sum(each.busy for each in ready)
    if delay_s:
        return "The workers that saw it lack the memory or the blob store that it needs."
    behind = f", and it is number {ahead + 1} in its queue" if ahead else ""
    if busy >= slots:
        return f"Every slot is busy ({slots} in all){behind}."
    if busy and all(each.memory_free_mb < memory_mb * 1.1 for each in ready):
        return f"Running jobs hold the memory that it needs{behind}."
    return f"A worker is about to take it{behind}."


def _no_worker(
    workers: Sequence[WorkerInfo], able: Sequence[WorkerInfo], runtime: str
) -> str | None:
    if not workers:
        return "No worker is running; start one with `sandpool worker`."
    if any(worker.state == "ready" for worker in able):
        return None
    for worker in workers:
        if runtime in worker.building:
            return f"The {runtime} image is being built: {worker.building[runtime]}"
        if runtime in worker.runtime_problems:
            return f"Worker {worker.name} cannot run it. {worker.runtime_problems[runtime]}"
    for worker in able or workers:
        if worker.state == "paused":
            return f"Worker {worker.name} is paused. {worker.problem}"
    if able:
        return "Every worker that could run it is draining; start another with `sandpool worker`."
    return f"No worker has the {runtime} image; run `sandpool build {runtime}` on a worker's host."


def _no_fit_worker(able: Sequence[WorkerInfo], memory_mb: int, needs_blobs: bool) -> str | None:
    if needs_blobs and all(worker.blob_problem for worker in able):
        return f"It needs the blob store, which no worker can use. {able[0].blob_problem}"
    most_mb = max(worker.memory_mb for worker in able)
    if memory_mb >= most_mb:
        return (
            f"It needs {memory_mb} MB and more for its sandbox, but no worker has over {most_mb}; "
            "add a larger worker, or cancel it and lower limits.memory_mb."
        )
    return None
