"""Keeps sandboxes off the network, and proves how.

Many clusters accept a NetworkPolicy and ignore it. So two pods try to reach a listener in the
worker: an ordinary one, which must fail, and a control that the policy lets through, which must
succeed. Without the control, a listener that nothing can reach would look like enforcement.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sandpool.settings import Settings
from sandpool_worker.engines.kubernetes.config import Network
from sandpool_worker.engines.kubernetes.pod import Pod
from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

PORTS = range(9101, 9132)
"""The listener takes the first that is free. The chart opens them to the sandboxes' namespace."""
_CONTROL_WITHIN_S = 5
_TEST_WITHIN_S = 1.5
"""Long enough for a lost packet to be sent again."""
_RECHECK_WITHIN_S = 0.1
_TEST_AGAIN_AFTER_S = 300
"""A plugin that was slow with one pod must not cost every later job its loopback."""
_IGNORED = "A sandbox's pod reached the worker, so no NetworkPolicy is enforced on it"
_UNPROVEN = "The control pod could not reach the worker at {}, so NetworkPolicy cannot be tested"


class NotIsolated(EngineError):
    """NetworkPolicy is not proved to work, and nothing else may stand in for it."""


class Listener:
    """Accepts connections and closes them. It reads nothing."""

    def __init__(self, host: str) -> None:
        self._socket = _bind(host)
        self.address: tuple[str, int] = self._socket.getsockname()[:2]
        threading.Thread(target=self._accept, name="network test", daemon=True).start()

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while self._socket.fileno() >= 0:
            with suppress(OSError):
                self._socket.accept()[0].close()


class NetworkGuard:
    """Decides for each pod whether NetworkPolicy isolates it, or seccomp must."""

    def __init__(self, settings: Settings, host: str) -> None:
        self.listener = Listener(host)
        self.doubt: str | None = "NetworkPolicy has not been tested"
        """Why the policy cannot be relied on, or None once it can."""
        self._mode = settings.kubernetes_network
        self._tested = False
        self._test_again_at = 0.0

    @property
    def needs_test(self) -> bool:
        return not self._tested or (self._mode == "policy" and self.doubt is not None)

    @property
    def wants_another_test(self) -> bool:
        """Whether seccomp has stood in for long enough to give the policy another try."""
        return self._mode == "auto" and bool(self.doubt) and time.monotonic() > self._test_again_at

    @property
    def allows_sockets(self) -> bool:
        return self.doubt is None and self._mode != "seccomp"

    def test(self, start_pod: Callable[[Network], Pod]) -> None:
        """Raises `NotIsolated`, or `EngineError` if the pods do not start."""

        def reaches(network: Network, within_s: float) -> bool:
            pod = start_pod(network)
            try:
                return pod.inspect(self.listener.address, within_s).reached
            finally:
                pod.destroy(force=True)

        self._test_again_at = time.monotonic() + _TEST_AGAIN_AFTER_S
        with ThreadPoolExecutor(2, thread_name_prefix="network test") as pool:
            control = pool.submit(reaches, "control", _CONTROL_WITHIN_S)
            ordinary = pool.submit(reaches, "none", _TEST_WITHIN_S)
        unproven = _UNPROVEN.format("{}, port {}".format(*self.listener.address))
        self.doubt = _IGNORED if ordinary.result() else None if control.result() else unproven
        self._tested = True
        self._insist_on_policy()

    def clear(self, pod: Pod, *, networked: bool) -> bool:
        """Inspect a new pod, and return whether it may have sockets. Raises `NotIsolated`.

        Each pod repeats the test briefly, since nodes differ and a policy can be deleted.
        """
        rechecks = self.allows_sockets and not networked
        if pod.inspect(self.listener.address if rechecks else None, _RECHECK_WITHIN_S).reached:
            self.doubt = _IGNORED
            logger.warning("%s", self.summary())
        self._insist_on_policy()
        if networked and self.doubt:
            raise NotIsolated(
                f"{self.doubt}, and a sandbox with a network could reach the whole cluster; use a "
                "network plugin that enforces NetworkPolicy, then restart the worker."
            )
        return networked or self.allows_sockets

    def summary(self) -> str:
        """How the network is closed. Where that is a fallback, a remedy follows."""
        by_seccomp = "seccomp refuses sandboxes every network socket, even on their own loopback"
        if self._mode == "seccomp":
            return f"As SANDPOOL_KUBERNETES_NETWORK asks, {by_seccomp}."
        if self.doubt is None:
            return "NetworkPolicy is enforced: a sandbox could not reach what a control pod did."
        outcome = "no sandbox may run" if self._mode == "policy" else by_seccomp
        return (
            f"{self.doubt}, and {outcome}; install the chart's policies, with a network plugin "
            "that enforces them."
        )

    def _insist_on_policy(self) -> None:
        if self._mode == "policy" and self.doubt:
            raise NotIsolated(self.summary())


def _bind(host: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in PORTS:
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            reason = error.strerror.partition(" (")[0] if error.strerror else error
    raise EngineError(
        f"The worker cannot listen at {host} on any port from {PORTS[0]} to {PORTS[-1]} "
        f"({reason}); set SANDPOOL_KUBERNETES_WORKER_ADDRESS to an address of its own."
    )
