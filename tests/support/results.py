"""Gives queued jobs a result without running them."""

from sandpool.store import blobs, leases
from sandpool.store.records import StoredRun


def finish_with(fleet, job_id, stdout=b"", stderr=b""):
    """Play the worker of a fleet that has none."""
    run = fleet.client._connection.run
    streams = {"stdout": stdout, "stderr": stderr}
    stored = {name: run(blobs.put_if_large(fleet.blob_dir, data)) for name, data in streams.items()}
    lease = run(leases.claim(job_id, "worker"))
    run(leases.finish(lease, StoredRun(status="ok", exit_code=0, **stored)))
