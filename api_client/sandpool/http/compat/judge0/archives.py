"""Unpacks `additional_files` in memory, within bounds."""

import io
import zipfile

from sandpool import zips
from sandpool.formatting import KIB, size_text
from sandpool.http.compat.judge0.protocol import BadSubmission, refuse
from sandpool.models.inputs import MAX_FILES
from sandpool.models.paths import check_tree, clean_path, folders_of

MAX_EXTRACT_KB = 10_240
_MAX_BYTES = MAX_EXTRACT_KB * KIB
_HEADER = b"PK\x01\x02"
_MAX_HEADERS = 50_000
"""zipfile reads every header before they can be counted. A jar inside adds its own."""


class Unzipper:
    """Unpacks the zips of one request, to at most `max_bytes` in all."""

    def __init__(self, max_bytes: int) -> None:
        self._left_bytes = max(max_bytes, _MAX_BYTES)
        self._seen: dict[bytes, dict[str, bytes]] = {}

    def files(self, data: bytes) -> dict[str, bytes]:
        if data not in self._seen:
            self._seen[data] = self._unpack(data)
        return dict(self._seen[data])

    def _unpack(self, data: bytes) -> dict[str, bytes]:
        if data.count(_HEADER) > _MAX_HEADERS:
            raise _too_many()
        files, room_bytes = {}, _MAX_BYTES
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for path, info in _members(archive).items():
                    with archive.open(info) as stream:
                        files[path] = zips.read_at_most(stream, min(room_bytes, self._left_bytes))
                    room_bytes -= len(files[path])
                    self._left_bytes -= len(files[path])
        except zips.TooLarge:
            if self._left_bytes < room_bytes:
                raise _wrong("unpacks to more than this batch has room for; split it") from None
            raise _wrong(f"unpacks to over {size_text(_MAX_BYTES)}; send less") from None
        except zips.DAMAGE:
            raise _wrong("is not a readable zip; send one, in base64") from None
        return files


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The entries by path. A job has no folders, so an empty one gets a `.keep` file."""
    if len(archive.infolist()) > 2 * MAX_FILES:
        raise _too_many()
    files, folders = {}, {}
    try:
        for info in archive.infolist():
            name, _ = zips.zip_name(info)
            if problem := zips.zip_problem(info):
                raise _wrong(f"holds {name[:80]!r}, which {problem}; leave it out")
            if not name.endswith("/"):
                files[clean_path(name)] = info
            elif name.strip("./"):
                folders[clean_path(name.rstrip("/"))] = info
        filled = {folder for path in (*files, *folders) for folder in folders_of(path)}
        files |= {clean_path(f"{p}/.keep"): info for p, info in folders.items() if p not in filled}
        check_tree(files)
    except ValueError as error:
        raise _wrong(str(error)) from None
    if len(files) > MAX_FILES:
        raise _too_many()
    return files


def _too_many() -> BadSubmission:
    return _wrong(f"holds over {MAX_FILES} files; send fewer")


def _wrong(message: str) -> BadSubmission:
    return refuse("additional_files", message)
