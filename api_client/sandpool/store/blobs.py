"""The blob store together with Redis, which knows which one it is and what must be kept in it."""

import socket
import time
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path

from sandpool.errors import BlobStoreError
from sandpool.store.blob_dir import BlobDir, Staged
from sandpool.store.records import INLINE_BYTES, Content
from sandpool.store.steps import Pause, Steps, blocking, call

_DELETE_WITHIN_S = 10
"""Half of the time for which lua/blobs.lua keeps writers off a doomed blob."""


def find(store: Path) -> Steps[BlobDir]:
    """This installation's folder in `store`. The first host to ask makes it."""
    marker, place = yield from call("blob_marker", "", "")
    if marker is None:
        offer = f"sandpool-{uuid.uuid4().hex[:16]}"
        offered = BlobDir(store, offer)
        try:
            yield from blocking(offered.create)
        except BlobStoreError:
            yield from blocking(offered.remove)  # Or each try would leave half a folder.
            raise
        marker, place = yield from call("blob_marker", offer, f"{socket.gethostname()}:{store}")
        if marker.decode() != offer:
            yield from blocking(offered.remove)
    return BlobDir(store, marker.decode(), place.decode())


def reserve(digests: Collection[str]) -> Steps[None]:
    """Keep the collector off these blobs until a record names them."""
    while digests and not (yield from call("reserve_blobs", " ".join(digests))):
        yield Pause(0.05)


def commit(folder: BlobDir, staged: list[Staged]) -> Steps[None]:
    """Make staged content durable under its digest."""
    try:
        yield from reserve({item.sha256 for item in staged})
        yield from blocking(lambda: folder.commit(staged))
    finally:
        for item in staged:
            folder.discard(item)


def put(folder: BlobDir, chunks: Iterable[bytes]) -> Steps[Content]:
    staged = yield from blocking(lambda: folder.stage(chunks))
    yield from commit(folder, [staged])
    return content_of(staged)


def put_if_large(store: Path, data: bytes) -> Steps[Content]:
    if len(data) <= INLINE_BYTES:
        return Content(data=data)
    return (yield from put((yield from find(store)), [data]))


def content_of(staged: Staged) -> Content:
    return Content(sha256=staged.sha256, blob_bytes=staged.size_bytes)


def collect(folder: BlobDir) -> Steps[int]:
    """Delete some blobs that no record names any longer, and return how many."""
    doomed: list[str] = []
    more = True
    while more and not doomed:  # A backlog's inputs come due without being free to go.
        deadline = time.monotonic() + _DELETE_WITHIN_S
        found, doomed_until, more = yield from call("doom_blobs")
        doomed = [digest.decode() for digest in found]

    def delete() -> list[str]:
        deleted = []
        for digest in doomed:
            if time.monotonic() < deadline:
                folder.delete(digest)
                deleted.append(digest)
        return deleted

    deleted = yield from blocking(delete)
    if deleted:
        yield from call("forget_blobs", " ".join(deleted), doomed_until)
    return len(deleted)
