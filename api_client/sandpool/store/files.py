"""Stored files. The rules are in lua/files.lua; this adds types."""

from collections.abc import Sequence

from sandpool.models.file import StoredFile
from sandpool.store.commands import Operation, as_text, call
from sandpool.store.jobs import Record, moment
from sandpool.store.records import FORMAT, Content, check_format

_IDS_PER_CALL = 500


def add(file_id: str, name: str, blob: Content, ttl_s: float) -> Operation[StoredFile | None]:
    """Returns None if the blob has been collected."""
    ttl_ms = max(1, round(ttl_s * 1000))
    pairs = yield from call("add_file", file_id, name, blob.digest, blob.size_bytes, ttl_ms)
    return _describe(file_id, as_text(pairs)) if pairs else None


def read(file_id: str) -> Operation[StoredFile | None]:
    (record,) = yield from _records([file_id])
    if not record:
        return None
    check_format(record["v"], f"file {file_id}")
    return _describe(file_id, record)


def latest(count: int | None) -> Operation[list[StoredFile]]:
    """The caller's latest `count` files, or all, newest first."""
    ids = [id.decode() for id in (yield from call("latest_files", count or 0))]
    pairs = zip(ids, (yield from _records(ids)), strict=True)
    return [_describe(id, record) for id, record in pairs if record and int(record["v"]) <= FORMAT]


def delete(file_id: str) -> Operation[None]:
    yield from call("delete_file", file_id)


def _records(ids: Sequence[str]) -> Operation[list[Record]]:
    records: list[Record] = []
    for start in range(0, len(ids), _IDS_PER_CALL):
        records += map(
            as_text, (yield from call("read_files", *ids[start : start + _IDS_PER_CALL]))
        )
    return records


def _describe(file_id: str, record: Record) -> StoredFile:
    return StoredFile(
        id=file_id,
        path=record["name"],
        size_bytes=int(record["size_bytes"]),
        sha256=record["sha256"],
        created_at=moment(record["created_at"]),
        expires_at=moment(record["expires_at"]),
    )
