"""Blobs in an S3 bucket, for hosts that share no directory."""

import functools
import io
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, cast

import obstore
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from sandpool.errors import BlobStoreError
from sandpool.formatting import MIB
from sandpool.store.blobs.base import BlobStorage, StagedBlob, expired, remove_abandoned

_STAGED = "sandpool-staged-"
_UPLOADS_AT_ONCE = 8
_TRUST_A_CHECK_S = 30
"""Each request costs money, and an idle worker asks every few seconds."""


class _Bucket:
    """A process's S3 clients for one store: one that retries, and one that fails fast."""

    def __init__(self, url: str) -> None:
        endpoints = (os.environ.get(f"AWS_ENDPOINT{end}", "") for end in ("_URL_S3", "_URL", ""))
        endpoint = next(filter(None, endpoints), "")
        self.where = f"{url} at {endpoint}" if endpoint else url
        self.checked_at: dict[str, float] = {}
        options: Any = {"allow_http": endpoint.startswith("http://"), "connect_timeout": "3s"}
        self.retrying = S3Store.from_url(
            url,
            client_options=options | {"timeout": "120s"},
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        )
        # A deletion must end while lua/blobs.lua still keeps writers off its blob.
        self.fail_fast = S3Store.from_url(
            url,
            client_options=options | {"timeout": "5s"},
            retry_config={"max_retries": 0},
            # Otherwise even one object goes by DeleteObjects, which some services do not have.
            disable_bulk_delete=True,
        )


_bucket = functools.cache(_Bucket)


@functools.cache
def _first_pid() -> int:
    return os.getpid()


class S3Blobs(BlobStorage):
    """Blob storage in S3. Content is staged in a local file, since its key is its digest."""

    def __init__(self, url: str, marker: str, first_seen_at: str = "") -> None:
        self._url = url
        self._marker = marker
        self._marker_key = f"{marker}/marker"
        self._first_seen_at = first_seen_at

    def create(self) -> None:
        with self._request() as bucket:
            bucket.retrying.put(self._marker_key, b"")

    def remove(self) -> None:
        with suppress(BlobStoreError), self._request() as bucket:
            bucket.fail_fast.delete(self._marker_key)

    def check_writable(self) -> None:
        super().check_writable()
        self._check()

    def commit(self, staged: Iterable[StagedBlob]) -> None:
        self._check()
        distinct = {item.sha256: item for item in staged}.values()
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE, "upload") as uploads:
            list(uploads.map(self._upload, distinct))

    def has(self, digest: str) -> bool:
        return self._exists(self._key(digest))

    def open(self, digest: str) -> BinaryIO:
        with self._request() as bucket, suppress(FileNotFoundError):
            file = obstore.open_reader(bucket.retrying, self._key(digest), buffer_size=8 * MIB)
            return cast(BinaryIO, io.BufferedReader(_Reader(file, self)))
        self._check_marker()
        raise expired(digest)

    def delete(self, digest: str) -> None:
        with self._request() as bucket, suppress(FileNotFoundError):
            bucket.fail_fast.delete(self._key(digest))

    def sweep_staging(self) -> None:
        self._check()
        with self._file_errors():
            remove_abandoned(Path(tempfile.gettempdir()).glob(f"{_STAGED}*"))

    def _key(self, digest: str) -> str:
        return f"{self._marker}/{digest[:2]}/{digest}"

    def _exists(self, key: str) -> bool:
        with self._request() as bucket, suppress(FileNotFoundError):
            return bool(bucket.retrying.head(key))
        return False

    def _upload(self, item: StagedBlob) -> None:
        if item.size_bytes < MIB or not self.has(item.sha256):  # Asking costs as much as sending.
            with self._request() as bucket:
                bucket.retrying.put(self._key(item.sha256), item.path, max_concurrency=4)

    def _check(self) -> None:
        """Prove that this is the installation's bucket, and that it takes writes."""
        with self._request() as bucket:
            checked_at = bucket.checked_at.get(self._marker, float("-inf"))
        if time.monotonic() - checked_at > _TRUST_A_CHECK_S:
            self._check_marker()
            self.create()
            bucket.checked_at[self._marker] = time.monotonic()

    def _check_marker(self) -> None:
        if not self._exists(self._marker_key):
            raise BlobStoreError(
                f"The blob store {self._url} is missing, or is not the one that this Redis uses "
                f"(first seen at {self._first_seen_at}); point SANDPOOL_BLOB_URL at that one, or, "
                f"if it is lost for good, make the empty object {self._marker_key} here."
            )

    def _new_staging_file(self) -> tuple[Path, int]:
        fd, name = tempfile.mkstemp(prefix=_STAGED)
        return Path(name), fd

    def _explain(self, error: OSError) -> str:
        return (
            f"Files wait in the temporary folder on their way to {self._url}, and it cannot "
            f"be used ({error.strerror}); free some space, or set TMPDIR."
        )

    @contextmanager
    def _request(self) -> Iterator[_Bucket]:
        if _first_pid() != os.getpid():
            # obstore's threads are not copied by a fork, and any call would wait for them for ever.
            raise BlobStoreError(
                "This process was forked after its parent had used S3, which obstore does not "
                "survive; fork before the first file, or use multiprocessing's `spawn`."
            )
        bucket = None
        try:
            yield (bucket := _bucket(self._url))
        except (BaseError, OSError) as error:
            if bucket:
                bucket.checked_at.clear()
            where = bucket.where if bucket else self._url
            raise BlobStoreError(_explain_s3(where, error)) from error


class _Reader(io.RawIOBase):
    """An S3 object as a seekable stream that raises `BlobStoreError`."""

    def __init__(self, file: "obstore.ReadableFile", storage: S3Blobs) -> None:
        self._file = file
        self._storage = storage

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        with self._storage._request():
            return self._file.seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        with self._storage._request():
            data = self._file.read(min(len(buffer), max(0, self._file.size - self._file.tell())))
        buffer[: len(data)] = memoryview(data)
        return len(data)

    def readall(self) -> bytes:
        with self._storage._request():
            return bytes(self._file.readall())


def _explain_s3(where: str, error: Exception) -> str:
    store, text = f"The blob store {where}", str(error)
    if isinstance(error, PermissionDeniedError | UnauthenticatedError | PermissionError):
        return (
            f"{store} refuses this user; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and "
            "allow listing the bucket and reading, writing and deleting its objects."
        )
    if "NoSuchBucket" in text or isinstance(error, FileNotFoundError):
        return f"{store} does not exist; make the bucket, or correct SANDPOOL_BLOB_URL."
    code = re.search(r"<Code>(\w+)</Code>", text)
    cause = code[1] if code else text.partition("\n")[0].rpartition(" - ")[2][:200]
    return (
        f"{store} cannot be used ({cause}); check AWS_ENDPOINT_URL, AWS_REGION and the credentials."
    )
