"""Starts the embedded Redis, on a Unix socket that only this user can open."""

import logging
import shutil
import socket
import time
from pathlib import Path

from sandpool.local.process import ChildProcess, python_module
from sandpool.store.address import socket_path

logger = logging.getLogger("sandpool")

_START_WITHIN_S = 30


def redis_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def start_redis(folder: Path, *, persistent: bool) -> ChildProcess:
    """Start Redis. If `persistent`, it syncs every write, so a power cut loses nothing."""
    path, log = socket_path(folder), folder / "redis.log"
    if program := redis_program():
        argv = [
            *(program, "--port", "0", "--unixsocket", str(path), "--unixsocketperm", "600"),
            *("--dir", str(folder), "--logfile", str(log), "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always" if persistent else "no"),
        ]
    else:
        logger.warning(
            "sandpool: redis-server is not installed, so jobs are kept in memory and nothing "
            "outlives this process; install Redis for a durable queue."
        )
        argv = [*python_module("sandpool.local.memory_redis"), str(path)]
    path.unlink(missing_ok=True)
    child = ChildProcess("Redis", argv, log=log)
    deadline = time.monotonic() + _START_WITHIN_S
    while not is_listening(path):
        if child.wait(0.005) or time.monotonic() > deadline:
            child.stop()
            raise child.failure("did not start")
    return child


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) == 0
