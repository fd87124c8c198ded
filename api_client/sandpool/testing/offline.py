"""What stands in for the disk and the name server of an installation."""

import atexit
import functools
import shutil
import tempfile
from ipaddress import ip_address
from pathlib import Path

from sandpool.errors import InvalidJob
from sandpool.store.blobs.filesystem import FilesystemBlobs
from sandpool.store.commands import Operation, call
from sandpool.webhook_targets import host_and_port, is_allowed

_MARKER = "sandpool-fake"


@functools.cache
def blob_store() -> Path:
    """One for the process, so that a new client is cheap and a result's files outlive theirs."""
    store = Path(tempfile.mkdtemp(prefix="sandpool-fake-"))
    atexit.register(shutil.rmtree, store, ignore_errors=True)
    FilesystemBlobs(store, _MARKER).create()
    return store


def adopt_blob_store() -> Operation[None]:
    yield from call("blob_marker", id=_MARKER, place=str(blob_store()))


def check_target(url: str, allow: str) -> None:
    """As `resolve_target`, with every name but `localhost` taken for a public one."""
    host, _ = host_and_port(url)
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return
    if not is_allowed(host, address, allow):
        raise InvalidJob(
            f"webhook_url leads to {address}, a private, loopback or link-local address; to "
            f"permit it, add {host} to SANDPOOL_WEBHOOK_ALLOW."
        )
