"""Standard input that a signal can end."""

import io
import os
import queue
import threading


class Lines(io.TextIOBase):
    """A thread that waits on the real one could not be stopped, and would hold up the exit."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=[os.dup(0)], daemon=True).start()

    def readline(self, size: int | None = -1, /) -> str:  # type: ignore[override]
        return self._lines.get()

    def end(self) -> None:
        """As if the host had closed the pipe."""
        self._lines.put("")

    def _read(self, fd: int) -> None:
        try:
            with open(fd, encoding="utf-8", errors="replace") as source:
                for line in source:
                    self._lines.put(line)
        finally:
            self.end()
