"""Receives the files that a step produced, and checks every path and size."""

from collections.abc import Iterator

from sandpool.formatting import MIB, escape_unprintable
from sandpool.models.inputs import MAX_FILES
from sandpool.models.limits import Limits
from sandpool.models.paths import MAX_DEPTH, clean_path, folders_of
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.interface import Observer, Step
from sandpool_worker.sandbox.protocol import DATA, DONE, FILE, OMITTED, BrokenChannel, FrameChannel

_MAX_NAMED_OMISSIONS = 100
_SLOWEST_MB_PER_S = 2
_REASONS = {
    "link": "it is a symbolic link",
    "special": "it is not a regular file",
    "depth": f"it is a folder too deep in the workspace (at most {MAX_DEPTH} levels)",
    "count": f"only {MAX_FILES} files come back",
    "size": "its apparent size does not fit what is left of disk_mb",
    "name": "its path is too long, is not UTF-8, or holds a backslash or a control character",
}


def file_bounds(limits: Limits) -> dict[str, int]:
    """How many files, and how many bytes of them, may leave the sandbox."""
    return {"files": MAX_FILES, "bytes": limits.disk_mb * MIB}


class FileCollector:
    """Passes a step's files to its observer. Its state stays valid if the channel breaks."""

    def __init__(self, channel: FrameChannel, step: Step, observer: Observer) -> None:
        self.omitted: dict[str, str] = {}
        self.omitted_count = 0
        self._channel = channel
        self._kinds = (DONE, FILE, OMITTED) if step.collect else (DONE,)
        self._observer = observer
        self._left = file_bounds(step.limits)
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._left_s = (30 + step.limits.disk_mb / _SLOWEST_MB_PER_S) / min(1, step.limits.cpus)

    def collect(self) -> int:
        """Read to the step's end, and return the memory then in use. Raises `BrokenChannel`."""
        while True:
            kind, payload = self._expect(self._kinds)
            if kind == DONE:
                return protocol.parse(protocol.MemoryReport, payload).held_bytes
            if kind == FILE:
                self._receive(protocol.parse(protocol.FileHeader, payload))
            else:
                omission = protocol.parse(protocol.Omission, payload)
                self._omit(omission.path, omission.reason)

    def _expect(self, kinds: tuple[bytes, ...]) -> tuple[bytes, bytes]:
        """Only waiting for the container counts against the deadline, not the blob store."""
        started = self._channel.now()
        frame = self._channel.expect(kinds, self._left_s)
        self._left_s -= self._channel.now() - started
        return frame

    def _receive(self, header: protocol.FileHeader) -> None:
        self._left["files"] -= 1
        self._left["bytes"] -= header.size
        if min(self._left.values()) < 0:
            raise BrokenChannel("it sent more than the workspace holds")
        chunks = self._chunks(header.size)
        if self._admit(header.path):
            self._observer.on_file(header.path, chunks)
        else:
            self._omit(header.path, "name")
        for _ in chunks:  # Whatever the observer left unread.
            pass

    def _admit(self, path: str) -> bool:
        try:
            if clean_path(path) != path:
                return False
        except ValueError:
            return False
        folders = folders_of(path)
        if path in self._files or path in self._folders or self._files.intersection(folders):
            raise BrokenChannel("it sent two files for one path")
        self._files.add(path)
        self._folders.update(folders)
        return True

    def _chunks(self, size_bytes: int) -> Iterator[bytes]:
        while size_bytes:
            _, data = self._expect((DATA,))
            if not 0 < len(data) <= size_bytes:
                raise BrokenChannel("it sent a file of the wrong size")
            size_bytes -= len(data)
            yield data

    def _omit(self, path: str, reason: str) -> None:
        self.omitted_count += 1
        if len(self.omitted) < _MAX_NAMED_OMISSIONS:
            self.omitted[escape_unprintable(path[:300])] = _REASONS[reason]
