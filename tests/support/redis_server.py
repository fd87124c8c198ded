import shutil
import subprocess

import redis

from tests.support.waiting import eventually, free_port, missing


class RedisServer:
    """Keeps its port and its append-only file through `kill` and `start`."""

    def __init__(self, folder, *options):
        if not shutil.which("redis-server"):
            missing("redis-server is not installed.")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._argv = [
            *("redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""),
            *("--dir", str(folder), "--appendonly", "yes", "--appendfsync", "no", *options),
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._argv, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
