"""The records of uploaded files. A typed wrapper of lua/files.lua."""

from sandpool.models.file import StoredFile
from sandpool.store.commands import Operation, as_fields, call
from sandpool.store.jobs import id_pages
from sandpool.store.records import FORMAT, Content, Record, check_format, moment, ttl_ms
from sandpool.store.storage_quota import storage_refusal


def add(file_id: str, name: str, blob: Content, ttl_s: float) -> Operation[StoredFile | None]:
    """Returns None if the blob has been collected. Raises `QuotaExceeded`."""
    pairs = yield from call(
        "add_file",
        id=file_id,
        name=name,
        digest=blob.digest,
        size_bytes=blob.size_bytes,
        ttl_ms=ttl_ms(ttl_s),
    )
    if pairs[:1] == [b"max_stored_mb"]:
        raise storage_refusal(pairs[1].decode())
    return _describe(file_id, as_fields(pairs)) if pairs else None


def read(file_id: str) -> Operation[StoredFile | None]:
    (pairs,) = yield from call("read_files", ids=[file_id])
    record = as_fields(pairs)
    if not record:
        return None
    check_format(record["v"], f"file {file_id}")
    return _describe(file_id, record)


def latest(count: int | None) -> Operation[list[StoredFile]]:
    """The caller's latest `count` files, or all, newest first."""
    ids = [id.decode() for id in (yield from call("latest_files", count=count or 0))]
    records: list[Record] = []
    for page in id_pages(ids):
        records += map(as_fields, (yield from call("read_files", ids=page)))
    pairs = zip(ids, records, strict=True)
    return [_describe(id, record) for id, record in pairs if record and int(record["v"]) <= FORMAT]


def delete(file_id: str) -> Operation[None]:
    yield from call("delete_file", id=file_id)


def _describe(file_id: str, record: Record) -> StoredFile:
    return StoredFile(
        id=file_id,
        path=record["name"],
        size_bytes=int(record["size_bytes"]),
        sha256=record["sha256"],
        created_at=moment(record["created_at"]),
        expires_at=moment(record["expires_at"]),
    )
