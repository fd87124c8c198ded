"""A function that is called repeatedly on its own thread."""

import logging
import threading
from collections.abc import Callable

from sandpool.errors import SandpoolError
from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

_AFTER_FAILURE_S = 0.5
"""When a frequent task tries again. One that never pauses would otherwise spin in an outage."""


class PeriodicTask:
    """A background loop. It survives any error, and logs a repeated one only once."""

    def __init__(self, name: str, every_s: float, action: Callable[[], object]) -> None:
        self._name = name
        self._every_s = every_s
        self._action = action
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Run now, without waiting for the interval."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _repeat(self) -> None:
        last_failure = None
        while not self._stopped:
            self._woken.clear()
            try:
                self._action()
            except Exception as error:
                if type(error) is not last_failure:
                    expected = isinstance(error, SandpoolError | EngineError)
                    logger.warning("The %s failed. %s", self._name, error, exc_info=not expected)
                last_failure = type(error)
            else:
                if last_failure:
                    logger.info("The %s works again.", self._name)
                last_failure = None
            if not self._stopped:
                retries = last_failure and self._every_s <= 1
                self._woken.wait(_AFTER_FAILURE_S if retries else self._every_s)
