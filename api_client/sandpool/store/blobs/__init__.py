"""The blob store together with Redis, which knows which one it is and what must be kept in it."""

import socket
import time
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sandpool.errors import BlobStoreError, SandpoolError
from sandpool.settings import BlobLocation
from sandpool.store.blobs.base import BlobStorage, StagedBlob
from sandpool.store.blobs.filesystem import FilesystemBlobs
from sandpool.store.commands import Operation, Pause, blocking, call
from sandpool.store.records import INLINE_BYTES, Content

_DELETE_WITHIN_S = 10
"""Half of the time for which lua/blobs.lua keeps writers off a doomed blob."""


@dataclass
class Reservation:
    """One writer's hold on its blobs, which keeps the collector off them until a record names them.

    It lapses ten minutes after its last use, unless it is released before.
    """

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    is_held: bool = False


def find(store: BlobLocation) -> Operation[BlobStorage]:
    """This installation's folder in `store`. The first host to ask makes it."""
    marker, place = yield from call("blob_marker", "", "")
    if marker is None:
        offer = f"sandpool-{uuid.uuid4().hex[:16]}"
        offered = _folder(store, offer)
        try:
            yield from blocking(offered.create)
        except BlobStoreError:
            yield from blocking(offered.remove)  # Or each try would leave half a folder.
            raise
        here = f"{socket.gethostname()}:{store}" if isinstance(store, Path) else store
        marker, place = yield from call("blob_marker", offer, here)
        if marker.decode() != offer:
            yield from blocking(offered.remove)
    return _folder(store, marker.decode(), place.decode())


def _folder(store: BlobLocation, marker: str, first_seen_at: str = "") -> BlobStorage:
    if isinstance(store, Path):
        return FilesystemBlobs(store, marker, first_seen_at)
    try:
        from sandpool.store.blobs.s3 import S3Blobs
    except ModuleNotFoundError:
        raise BlobStoreError("An s3:// blob store needs `pip install 'sandpool[s3]'`.") from None
    return S3Blobs(store, marker, first_seen_at)


def reserve(digests: Collection[str], reservation: Reservation | None = None) -> Operation[None]:
    """Add blobs to a reservation, or to a new one that is left to lapse."""
    reservation = reservation or Reservation()
    reservation.is_held |= bool(digests)
    while digests and not (yield from call("reserve_blobs", reservation.id, " ".join(digests))):
        yield Pause(0.05)


def release(reservation: Reservation) -> Operation[None]:
    """Leave the blobs to the records that name them. If Redis is away, the reservation lapses."""
    if reservation.is_held:
        reservation.is_held = False
        with suppress(SandpoolError):
            yield from call("release_blobs", reservation.id)


def commit(
    folder: BlobStorage, staged: list[StagedBlob], reservation: Reservation | None = None
) -> Operation[None]:
    """Make staged content durable under its digest."""
    try:
        yield from reserve({item.sha256 for item in staged}, reservation)
        yield from blocking(lambda: folder.commit(staged))
    finally:
        for item in staged:
            folder.discard(item)


def put(
    folder: BlobStorage, chunks: Iterable[bytes], reservation: Reservation | None = None
) -> Operation[Content]:
    staged = yield from blocking(lambda: folder.stage(chunks))
    yield from commit(folder, [staged], reservation)
    return content_of(staged)


def put_if_large(
    store: BlobLocation, data: bytes, reservation: Reservation | None = None
) -> Operation[Content]:
    if len(data) <= INLINE_BYTES:
        return Content(data=data)
    return (yield from put((yield from find(store)), [data], reservation))


def content_of(staged: StagedBlob) -> Content:
    return Content(sha256=staged.sha256, blob_bytes=staged.size_bytes)


def collect(folder: BlobStorage) -> Operation[int]:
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
