"""Finds the installation's blob storage, and writes blobs to it."""

import socket
import uuid
from collections.abc import Iterable
from pathlib import Path

from sandpool.errors import BlobStoreError
from sandpool.settings import BlobLocation
from sandpool.store.blobs.base import BlobStorage, StagedBlob
from sandpool.store.blobs.filesystem import FilesystemBlobs
from sandpool.store.blobs.gc import Reservation, reserve
from sandpool.store.commands import Operation, blocking, call
from sandpool.store.records import INLINE_BYTES, Content


def find(store: BlobLocation) -> Operation[BlobStorage]:
    """This installation's storage in `store`. The first host to ask creates it."""
    marker, place = yield from call("blob_marker", id="", place="")
    if marker is None:
        new_marker = f"sandpool-{uuid.uuid4().hex[:16]}"
        candidate = _storage(store, new_marker)
        try:
            yield from blocking(candidate.create)
        except BlobStoreError:
            yield from blocking(candidate.remove)  # Or each try would leave half a folder.
            raise
        here = f"{socket.gethostname()}:{store}" if isinstance(store, Path) else store
        marker, place = yield from call("blob_marker", id=new_marker, place=here)
        if marker.decode() != new_marker:
            yield from blocking(candidate.remove)
    return _storage(store, marker.decode(), place.decode())


def _storage(store: BlobLocation, marker: str, first_seen_at: str = "") -> BlobStorage:
    if isinstance(store, Path):
        return FilesystemBlobs(store, marker, first_seen_at)
    try:
        from sandpool.store.blobs.s3 import S3Blobs
    except ModuleNotFoundError:
        raise BlobStoreError("An s3:// blob store needs `pip install 'sandpool[s3]'`.") from None
    return S3Blobs(store, marker, first_seen_at)


def commit(
    storage: BlobStorage, staged: list[StagedBlob], reservation: Reservation | None = None
) -> Operation[None]:
    """Make staged content durable under its digest."""
    try:
        yield from reserve({item.sha256 for item in staged}, reservation)
        yield from blocking(lambda: storage.commit(staged))
    finally:
        for item in staged:
            storage.discard(item)


def put(
    storage: BlobStorage, chunks: Iterable[bytes], reservation: Reservation | None = None
) -> Operation[Content]:
    staged = yield from blocking(lambda: storage.stage(chunks))
    yield from commit(storage, [staged], reservation)
    return content_of(staged)


def put_if_large(
    store: BlobLocation, data: bytes, reservation: Reservation | None = None
) -> Operation[Content]:
    if len(data) <= INLINE_BYTES:
        return Content(data=data)
    return (yield from put((yield from find(store)), [data], reservation))


def content_of(staged: StagedBlob) -> Content:
    return Content(sha256=staged.sha256, blob_bytes=staged.size_bytes)
