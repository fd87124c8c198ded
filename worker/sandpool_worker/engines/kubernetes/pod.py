"""One sandbox's pod, from its creation to its end."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from kubernetes.utils import parse_quantity
from pydantic import BaseModel

from sandpool.formatting import MIB, escape_unprintable
from sandpool.models.runtime import Runtime
from sandpool_worker.engines.kubernetes import config, status
from sandpool_worker.engines.kubernetes.api import Api, Object, Refused
from sandpool_worker.engines.kubernetes.stream import ExecStream
from sandpool_worker.engines.kubernetes.watch import PodWatch
from sandpool_worker.sandbox import policy, protocol
from sandpool_worker.sandbox.engine import Capabilities, CauseOfDeath, Resources
from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.protocol import BrokenChannel, FrameChannel

# The frames of sandbox_image/supervisor/pod_entry.py.
_INSPECT, _FACTS, _CONFINE = (bytes([kind]) for kind in b"PQC")
_HEADROOM_BYTES = 32 * MIB
"""Reserved beyond what is asked for, so that most jobs' files need no resize."""
_START_TIMEOUT_S = 300
"""It includes the pull of the image."""
_HANDSHAKE_TIMEOUT_S = 90
_STATUS_TIMEOUT_S = 30
# A quota or a node counts a deleted pod for a moment longer.
_ROOM_TIMEOUT_S = 4
_DISRUPTION_NEWS_S = 2
_POLL_S = 0.5
_SIGKILL_EXIT_CODE = 137


class Facts(BaseModel):
    """What a pod finds before any job's code is in it."""

    reached: bool = False
    """Whether it could connect to the worker's listener."""
    kills_as_group: bool = False
    shows_cgroup_path: bool = False


class DidNotStart(EngineError):
    """The node could not run one of the pod's containers."""


class DoesNotFit(EngineError):
    """No node, or no quota, has room for the pod."""


def with_headroom(size: Resources, at_least_bytes: int = 0) -> Resources:
    memory_bytes = max(size.memory_bytes + _HEADROOM_BYTES, at_least_bytes)
    return size._replace(memory_bytes=math.ceil(memory_bytes / MIB) * MIB)


class Pod:
    """A `Container`. `on_destroy` gets its name, and must not block.

    Its memory limit only ever grows, since the kubelet refuses to lower one below the use that it
    last saw, page cache included. The supervisor occupies the excess with a balloon instead.
    """

    def __init__(
        self,
        api: Api,
        watch: PodWatch,
        plan: config.PodPlan,
        capabilities: Capabilities,
        on_destroy: Callable[[str], None],
    ) -> None:
        self.name = plan.name
        self.size = self._reserved = plan.size
        self.capabilities = capabilities
        self.facts = Facts()
        self._api = api
        self._watch = watch
        self._state = watch.track(plan.name)
        self._on_destroy = on_destroy
        self._connected: ExecStream | None = None

    def start(self, manifest: Object, schedule_timeout_s: float) -> None:
        """Create it, wait until it runs, and connect."""
        self._create(manifest)
        if not self._wait(status.is_scheduled, schedule_timeout_s):
            if not self._state.pod:
                raise EngineError(
                    "Kubernetes sent no news of a sandbox's pod that it had accepted."
                )
            reason = status.explanation(status.condition(self._state.pod, "PodScheduled"))
            raise DoesNotFit(
                f"No node has room for a sandbox of {self._reserved_text()} ({reason}); add "
                "nodes, or lower SANDPOOL_SLOTS and SANDPOOL_WARM."
            )
        self._wait(
            lambda pod: status.is_running(pod) or status.start_failure(pod), _START_TIMEOUT_S
        )
        if failure := status.start_failure(self._state.pod):
            raise DidNotStart(failure)
        if not status.is_running(self._state.pod):
            raise EngineError(
                f"A sandbox's pod did not start within {_START_TIMEOUT_S} s; see "
                f"`kubectl -n {self._api.namespace} get events`."
            )
        command = config.script("relay", "connect")
        self._connected = ExecStream(self._api.exec(self.name, config.RELAY, command))

    def inspect(self, listener: tuple[str, int] | None, within_s: float) -> Facts:
        """Have it look around, and try to reach the listener for this long."""
        try:
            self.send(protocol.encode_json(_INSPECT, listener=listener, within_s=within_s))
            _, payload = FrameChannel(self, time.monotonic).expect((_FACTS,), _HANDSHAKE_TIMEOUT_S)
        except BrokenChannel as error:
            last = (self.diagnostics().strip().splitlines() or [str(error)])[-1]
            reason = f"The sandbox did not start: {escape_unprintable(last[:300])}."
            raise EngineError(self._state.disruption or reason) from None
        self.facts = Facts.model_validate_json(payload)
        return self.facts

    def confine(self, runtime: Runtime, seccomp_filter: bytes) -> None:
        """Have it take the remaining guards, and become the supervisor. Only after `inspect`."""
        order = protocol.encode_json(
            _CONFINE,
            filter=seccomp_filter.hex(),
            core_bytes=policy.CORE_LIMIT_BYTES,
            open_files=policy.max_open_files(runtime),
            env=policy.environment(runtime),
            command=[*policy.SUPERVISOR_COMMAND, *runtime.preload],
        )
        with suppress(BrokenChannel):  # The wait for the supervisor finds that out.
            self.send(order)

    def send(self, data: bytes) -> None:
        self._stream.send(data)

    def receive(self, timeout_s: float) -> bytes:
        """A lost node closes no connection, so this also heeds what the watch has seen."""
        if self._state.disruption:
            raise BrokenChannel(self._state.disruption.rstrip("."))
        return self._stream.receive(min(timeout_s, _POLL_S))

    def fileno(self) -> int:
        return self._stream.fileno()

    def ping(self) -> None:
        self._stream.ping()

    def cpu_s(self) -> float:
        return self._stream.cpu_s

    def resize(self, size: Resources) -> None:
        if size.memory_bytes > self._reserved.memory_bytes:
            self._reserve(with_headroom(size))
        with suppress(BrokenChannel):  # The next step finds that out.
            balloon_bytes = self._reserved.memory_bytes - size.memory_bytes
            self.send(protocol.encode(protocol.BALLOON, b"%d" % balloon_bytes))
        if size.cpus != self._reserved.cpus:
            self._reserve(self._reserved._replace(cpus=size.cpus))
        self.size = size

    def diagnostics(self) -> str:
        return self._stream.diagnostics

    def cause_of_death(self) -> CauseOfDeath:
        stream = self._stream
        if stream.closed and not stream.supervisor_ended:
            self._wait(lambda _: False, _DISRUPTION_NEWS_S)
            raise EngineError("The connection to the sandbox's pod was lost.")
        if not self._wait(status.termination, _STATUS_TIMEOUT_S if stream.closed else 0):
            if stream.closed:
                raise EngineError("Kubernetes did not say why the sandbox's container ended.")
            return "program"
        ending = status.termination(self._state.pod)
        if ending["exitCode"] == 0:  # The supervisor does that only when its input ends.
            raise EngineError("The connection to the sandbox's pod was lost.")
        if ending["exitCode"] != _SIGKILL_EXIT_CODE:
            return "program"  # The reason may be OOMKilled even so, for a child's earlier kill.
        if self.facts.kills_as_group and stream.killed_at_limit:
            return "memory_limit"  # containerd often misses the OOM kill, and says only "Error".
        if ending.get("reason") != "OOMKilled":
            return "killed"
        own_limit = self.facts.kills_as_group and not stream.killed_by_host
        return "memory_limit" if own_limit else "memory"

    def destroy(self, *, force: bool) -> None:
        if self._connected:
            self._connected.close()
        self._on_destroy(self.name)

    @property
    def _stream(self) -> ExecStream:
        assert self._connected is not None
        return self._connected

    def _wait(self, done: Callable[[Object], object], timeout_s: float) -> bool:
        return self._watch.wait(self._state, done, timeout_s)

    def _create(self, manifest: Object) -> None:
        self._within_quota(
            lambda: self._api.create("create a sandbox's pod", self._api.pods, manifest)
        )

    def _reserve(self, size: Resources) -> None:
        """Resize the sandbox's container in place, and wait until the node has done it."""
        limits = config.limits(size)
        change = {"spec": {"containers": [{"name": config.SANDBOX, **config.guaranteed(limits)}]}}
        path = f"{self._api.pods}/{self.name}/resize"
        self._within_quota(lambda: self._api.patch("resize a sandbox's pod", path, change))
        self._reserved, wanted = size, {name: parse_quantity(each) for name, each in limits.items()}

        def is_done(pod: Object) -> bool:
            return status.actual_limits(pod) == wanted

        def refusal(pod: Object) -> Object:
            return status.condition(pod, "PodResizePending")

        if not self._wait(is_done, _ROOM_TIMEOUT_S):
            self._wait(lambda pod: is_done(pod) or refusal(pod), _STATUS_TIMEOUT_S)
        if not is_done(pod := self._state.pod):
            reason = status.explanation(
                refusal(pod) or status.condition(pod, "PodResizeInProgress")
            )
            raise EngineError(
                f"The node did not resize a sandbox to {self._reserved_text()} ({reason}); leave "
                "room on the nodes, and keep the kubelet's CPU and memory managers at `none`."
            )

    def _within_quota(self, request: Callable[[], object]) -> None:
        """Make the request, and repeat it while room may be about to come free.

        The worker's own trial pod can hold the last place. If the job gave up before that had left,
        the next trial would take the place again, and so on for ever.
        """
        started = waits_since = time.monotonic()
        while True:
            try:
                request()
                return
            except Refused as error:
                _, is_full, usage = error.reason.partition("exceeded quota")
                if not is_full and error.status not in (409, 429):  # Contention, or throttling.
                    raise
                now = time.monotonic()
                if is_full and self._watch.any_is_leaving() and now < started + _STATUS_TIMEOUT_S:
                    waits_since = now
                if now < waits_since + _ROOM_TIMEOUT_S:
                    time.sleep(_POLL_S)
                elif not is_full:
                    raise
                else:
                    raise DoesNotFit(
                        f"The namespace {self._api.namespace} has exceeded quota{usage}; raise "
                        "it, or lower SANDPOOL_SLOTS and SANDPOOL_WARM."
                    ) from None

    def _reserved_text(self) -> str:
        return f"{self._reserved.cpus:g} CPU and {self._reserved.memory_bytes // MIB} MB"
