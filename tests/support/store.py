"""The store on a real Redis whose clock the test moves. The test plays the workers."""

import json
import uuid
from datetime import UTC, datetime

import redis

from sandpool import Client
from sandpool.models.reports import WorkerInfo
from sandpool.settings import Settings
from sandpool.store import blobs, fleet, leases, usage
from sandpool.store.connection import Connection
from sandpool.store.queues import queue_names
from sandpool.store.records import JOB_FORMAT, Content, StoredRun

DAY_S = 24 * 3600
START_MS = 1_800_000_000_000
CONSTANTS = {"blob-store", "policy", "reaper", "runtimes", "stamp", "own-stamps"}
"""The keys that last as long as an installation."""

_REAL_CLOCK = "local clock = call('TIME')"
_TEST_CLOCK = "local clock = {0, tonumber(table.remove(ARGV)) * 1000}"
_AGE_KEYS = """
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
  local left_ms = redis.call('PTTL', key)
  if left_ms >= 0 then
    redis.call('PEXPIRE', key, string.format('%.0f', left_ms - ARGV[2]))
  end
end
"""


def printed(text, **fields):
    return StoredRun(status="ok", exit_code=0, stdout=Content(data=text.encode()), **fields)


def with_test_clock(source):
    """The script, with its one reading of the clock replaced by its last argument."""
    assert source.count("'TIME'") == source.count(_REAL_CLOCK) == 1
    return source.replace(_REAL_CLOCK, _TEST_CLOCK)


class _ClockedRedis(redis.Redis):
    """Runs the product's script on the test's clock."""

    now_ms = START_MS

    def register_script(self, source):
        script = super().register_script(with_test_clock(source))
        return lambda args: script(args=(*args, self.now_ms))


class Store:
    def __init__(self, url, blob_dir):
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.blob_dir = blob_dir
        self.raw = _ClockedRedis.from_url(url, protocol=2)
        given = {"redis_url": url, "blob_url": str(blob_dir), "namespace": self.namespace}
        self.settings = Settings(**given)
        self.client = Client(**given)
        self.client._connection = Connection(self.settings, self.raw)
        self.run = self.client._connection.run
        self.workers = {}
        """The workers whose heartbeats go on as time passes."""

    def add_worker(self, slots, name="worker", runtimes=("python",), **fields):
        """Announce a worker with every slot busy. Without one, a lane has a single message."""
        described = {"version": "1", "job_format": JOB_FORMAT, "started_at": datetime.now(UTC)}
        described |= {"state": "ready", "slots": slots, "busy": slots, "warm": 0}
        described |= {"memory_mb": 8000, "memory_free_mb": 4000, "runtimes": list(runtimes)}
        self.workers[name] = WorkerInfo(name=name, **described | fields)
        self.run(fleet.beat(self.workers[name]))

    def remove_worker(self, name="worker"):
        self.run(fleet.leave(self.workers.pop(name).name))

    def key(self, name):
        return f"{self.namespace}:{name}"

    def keys(self, pattern="*"):
        return {key.decode().partition(":")[2] for key in self.raw.keys(self.key(pattern))}

    def leftovers(self):
        """The keys that remain, apart from the constants and usage, which is kept for a year."""
        return self.keys() - CONSTANTS - self.keys("usage*")

    def snapshot(self):
        """The content of every key."""
        return {name: self._content(self.key(name)) for name in sorted(self.keys())}

    def submit(self, code="pass", **fields):
        return self.client.submit(code, **fields).id

    def status(self, job_id):
        return self.client.job(job_id).status()

    def result(self, job_id):
        return self.client.job(job_id).result(timeout=0)

    def messages(self, tier="normal", runtime="python"):
        """The job id in each message of a queue, the next one first."""
        texts = self.raw.lrange(self.key(f"queue:1:{tier}:{runtime}"), 0, -1)
        return [_job_id(text) for text in reversed(texts)]

    def pop(self, runtimes=("python",)):
        """Take the next message, as Celery does."""
        for queue in queue_names(runtimes):
            if text := self.raw.rpop(self.key(queue)):
                return _job_id(text)
        return None

    def start(self, worker="worker"):
        return self.run(leases.claim(self.pop(), worker))

    def finish(self, lease, run=None):
        return self.run(leases.finish(lease, run or printed("done")))

    def drain(self, most=None, runtimes=("python",)):
        """Run jobs one at a time until no message is left. Returns their ids, in order."""
        ran = []
        while len(ran) != most and (job := self.pop(runtimes)):
            if lease := self.run(leases.claim(job, "worker")):
                self.finish(lease)
                ran.append(job)
        return ran

    def reap(self):
        return self.run(leases.reap())

    def jump(self, seconds):
        """Let time pass in which nobody reaches Redis. Its own expiry times move along."""
        self.raw.now_ms += (step_ms := round(seconds * 1000))
        self.raw.eval(_AGE_KEYS, 0, self.key("*"), step_ms)

    def live(self, seconds, renewing=()):
        """Let time pass with a reaper at work. Returns the ids of the jobs whose lease lapsed."""
        lapsed = []
        for _ in range(seconds):
            self.jump(1)
            for worker in self.workers.values():
                self.run(fleet.beat(worker))
            self.run(leases.renew(renewing))
            lapsed += [lapse.job_id for lapse in self.reap().expired]
        return lapsed

    @property
    def folder(self):
        return self.run(blobs.find(self.blob_dir))

    def put(self, data):
        return self.run(blobs.put(self.folder, [data]))

    def collect(self):
        """As a worker does: release what expired records held, and delete the free blobs."""
        self.run(usage.update())
        while self.run(blobs.collect(self.folder)):
            pass

    def blobs(self):
        return {path.name for path in self.blob_dir.glob("*/??/*")}

    def close(self):
        for name in self.keys():
            self.raw.delete(self.key(name))
        self.client.close()

    def _content(self, key):
        read = {
            b"string": self.raw.get,
            b"hash": self.raw.hgetall,
            b"set": self.raw.smembers,
            b"list": lambda key: self.raw.lrange(key, 0, -1),
            b"zset": lambda key: self.raw.zrange(key, 0, -1, withscores=True),
            b"stream": self.raw.xrange,
        }
        return read[self.raw.type(key)](key)


def _job_id(message):
    return json.loads(json.loads(message)["body"])[0][0]
