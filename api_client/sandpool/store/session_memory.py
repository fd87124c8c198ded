"""Says whose sessions hold the memory that a job needs. Wraps lua/session_memory.lua."""

from collections import Counter

from sandpool.formatting import counted
from sandpool.store.commands import Operation, call
from sandpool.store.records import limits_from
from sandpool.store.sessions import SessionSpec

_MOST_NAMED = 3


def blame(job_id: str, worker: str, needs_mb: int) -> Operation[None]:
    """Record that this worker could run the job, but for its sessions."""
    yield from call("blame_sessions", id=job_id, worker=worker, needs_mb=needs_mb)


def explain(job_id: str) -> Operation[str | None]:
    """Why the job waits, if sessions are the cause. A scoped client sees no other owner's name."""
    if not (reply := (yield from call("blamed_sessions", id=job_id))):
        return None
    worker, needs_mb, caller, sessions = reply
    counts, held_mb = Counter[str](), Counter[str]()
    for owner, spec in sessions:
        limits = limits_from(SessionSpec.model_validate_json(spec).limits)
        counts[owner.decode()] += 1
        held_mb[owner.decode()] += limits.memory_mb + limits.disk_mb
    labels = {owner: "of yours" if caller else f"of owner {owner}" for owner in held_mb}
    labels[""] = "of other owners" if caller else "without an owner"
    shares = [
        f"{mb} MB in {counted(counts[owner], 'session')} {labels[owner]}"
        for owner, mb in held_mb.most_common(_MOST_NAMED)
    ]
    if len(held_mb) > _MOST_NAMED:
        shares.append(f"less in those of {counted(len(held_mb) - _MOST_NAMED, 'more owner')}")
    can_close = not caller or caller.decode() in counts
    return (
        f"It needs {needs_mb} MB, and sessions hold the memory of worker {worker.decode()}: "
        f"{', '.join(shares)}. {'Close some' if can_close else 'Wait for them to end'}, or cancel "
        "it and lower limits.memory_mb."
    )
