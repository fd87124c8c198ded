"""Closes connections whose peer has stalled, which uvicorn would keep for ever."""

import asyncio
import socket
import struct
from contextlib import suppress

from uvicorn.protocols.http.h11_impl import H11Protocol

from sandpool.formatting import KIB

IDLE_S = 75
"""Time to send a request's headers. Above a load balancer's usual 60, so that it closes first."""
STALL_S = 60
"""How long a peer may read nothing while a response is pending."""
CHECK_EVERY_S = 5
_MAX_UNSENT_BYTES = 64 * KIB
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class GuardedConnection(H11Protocol):
    """An HTTP connection with timeouts for reading headers and for sending a response.

    A request that waits for a result has none. Time is counted in checks, so a pause of the server
    does not count against the peer.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_checks = self._stalled_checks = self._waiting_bytes = 0
        self._next_check = self.loop.call_later(CHECK_EVERY_S, self._check)
        # Nothing is added to the buffer until it is empty, so a change in its size is progress.
        transport.set_write_buffer_limits(high=0)
        # The kernel would otherwise take megabytes, and a slow reader would look stalled meanwhile.
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            self._set_option(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._waiting_bytes = 0
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._idle_checks = 0
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def _check(self) -> None:
        waiting_bytes = self.transport.get_write_buffer_size()
        stalled = 0 < waiting_bytes == self._waiting_bytes
        idle = not waiting_bytes and (self.cycle is None or self.cycle.response_complete)
        self._waiting_bytes = waiting_bytes
        self._stalled_checks = self._stalled_checks + 1 if stalled else 0
        self._idle_checks = self._idle_checks + 1 if idle else 0
        if self._stalled_checks * CHECK_EVERY_S >= STALL_S:
            # A plain close would wait for the unsent bytes, here and then in the kernel.
            self._set_option(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.transport.abort()
        elif self._idle_checks * CHECK_EVERY_S > IDLE_S:
            self.transport.close()
        else:
            self._next_check = self.loop.call_later(CHECK_EVERY_S, self._check)

    def _set_option(self, level: int, option: int, value: int | bytes) -> None:
        with suppress(OSError):  # The peer may have left, and gVisor lacks some options.
            self.transport.get_extra_info("socket").setsockopt(level, option, value)
