"""The exec stream to a pod's relay: the supervisor's frames, and the relay's reports on it.

Each websocket message starts with one byte that names its channel. The other end is
sandbox_image/supervisor/relay.py.
"""

import json
import os
import socket
import time
from contextlib import suppress

from websocket import ABNF, WebSocket, WebSocketException, WebSocketTimeoutException

from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.protocol import BrokenChannel, ChannelTimeout

_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))
_TIMEOUT_S = 30
# Load balancers drop a connection that is idle for a minute, and container runtimes after hours.
_KEEP_ALIVE_S = 20
_DIAGNOSTICS_CHARS = 4096


class ExecStream:
    """Not thread-safe. Its attributes hold the relay's latest reports."""

    def __init__(self, connection: WebSocket) -> None:
        self.closed = False
        self.cpu_s = 0.0
        self.diagnostics = ""
        """The end of the supervisor's stderr, and of the relay's own errors."""
        self.supervisor_ended = False
        """If the stream closes without this, the fault is the connection's."""
        self.killed_by_host = self.killed_at_limit = False
        self._connection = connection
        # The websocket closes its own descriptor when the peer does, while callers still poll.
        self._watched = socket.socket(fileno=os.dup(connection.fileno()))
        self._stdout = bytearray()
        self._partial_report = b""
        self._sent_at = time.monotonic()

    def send(self, data: bytes) -> None:
        try:
            self._connection.settimeout(_TIMEOUT_S)
            self._connection.send_binary(_STDIN + data)
        except WebSocketTimeoutException:
            raise ChannelTimeout("it stopped reading") from None
        except (OSError, WebSocketException):
            while not self.closed and self._read(time.monotonic() + 1) is not None:
                pass  # The relay's last report may still be there.
            self.closed = True
            raise BrokenChannel("its container ended") from None
        self._sent_at = time.monotonic()

    def receive(self, timeout_s: float) -> bytes:
        deadline = time.monotonic() + timeout_s
        while not self._stdout and not self.closed and self._read(deadline) is not None:
            pass
        data, self._stdout = bytes(self._stdout), bytearray()
        if not data and self.closed:
            raise BrokenChannel("its container ended")
        if not data and time.monotonic() > self._sent_at + _KEEP_ALIVE_S:
            self.send(b"")
        return data

    def fileno(self) -> int:
        return self._watched.fileno()

    def ping(self) -> None:
        """Wait for an answer from the node's container runtime, where the websocket ends."""
        deadline = time.monotonic() + _TIMEOUT_S
        with suppress(OSError, WebSocketException):  # The read below meets the same.
            self._connection.settimeout(_TIMEOUT_S)
            self._connection.ping()
        while not self.closed and self._read(deadline) != ABNF.OPCODE_PONG:
            if time.monotonic() > deadline:
                raise EngineError("The connection to the sandbox's pod has stopped answering.")

    def close(self) -> None:
        """The supervisor then reads the end of its input, and exits."""
        self._connection.shutdown()
        self._watched.close()

    def _read(self, deadline: float) -> int | None:
        """Take one message, and return its opcode, or None if none came in time."""
        try:
            self._connection.settimeout(max(deadline - time.monotonic(), 1e-6))
            opcode, message = self._connection.recv_data(control_frame=True)
        except WebSocketTimeoutException:
            return None
        except (OSError, WebSocketException):
            opcode = ABNF.OPCODE_CLOSE
        if opcode == ABNF.OPCODE_CLOSE:
            self.closed = True
        elif opcode == ABNF.OPCODE_BINARY:
            self._dispatch(message[:1], message[1:])
        return int(opcode)

    def _dispatch(self, channel: bytes, data: bytes) -> None:
        if channel == _STDOUT:
            self._stdout += data
        elif channel == _STDERR:
            *lines, rest = (self._partial_report + data).split(b"\n")
            self._partial_report = rest[-16 * _DIAGNOSTICS_CHARS :]
            for line in lines:
                self._note(line)
        elif channel == _STATUS and not self.diagnostics and not self.supervisor_ended:
            with suppress(ValueError, AttributeError):  # Why the exec itself failed.
                self.diagnostics = str(json.loads(data).get("message", ""))[:_DIAGNOSTICS_CHARS]

    def _note(self, line: bytes) -> None:
        try:
            report = json.loads(line)
            self.cpu_s = float(report.get("cpu_s", self.cpu_s))
            self.supervisor_ended |= bool(report.get("ended"))
            self.killed_by_host |= bool(report.get("killed_by_host"))
            self.killed_at_limit |= bool(report.get("killed_at_limit"))
            text = str(report.get("stderr", ""))
        except (ValueError, TypeError, AttributeError, RecursionError):
            text = line.decode(errors="replace") + "\n"
        self.diagnostics = (self.diagnostics + text)[-_DIAGNOSTICS_CHARS:]
