"""Starts and removes one worker's containers, and owns what they share on the host."""

import itertools
import json
import logging
import secrets
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from sandpool.settings import Settings
from sandpool_worker.engines.oci.cgroups import Cgroup
from sandpool_worker.engines.oci.children import ZombieReaper
from sandpool_worker.engines.oci.config import Placement, bundle_config, rlimits
from sandpool_worker.engines.oci.container import OciContainer, as_engine_error
from sandpool_worker.engines.oci.filesystems import Filesystem
from sandpool_worker.engines.oci.launcher import BUNDLES, STATE, Launcher
from sandpool_worker.engines.oci.leftovers import PREFIX, CgroupRecord
from sandpool_worker.engines.oci.oci_runtimes import PID_FILE, OciRuntime
from sandpool_worker.engines.oci.roots import Root
from sandpool_worker.engines.oci.users import HostUser, HostUsers
from sandpool_worker.sandbox.engine import Capabilities, ContainerSpec, Resources
from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

_KEPT_CONFIGS = 256
_ANY_NAME = secrets.token_hex(16)
"""Stands for the container's name in a kept config.json."""


@dataclass(frozen=True)
class Request:
    """Everything that decides how one container is started."""

    spec: ContainerSpec
    size: Resources
    capabilities: Capabilities
    oci_runtime: OciRuntime
    root: Root
    apparmor_profile: str | None


@dataclass(frozen=True)
class _Held:
    """A container, and what must not be given to another while it exists."""

    container: OciContainer
    request: Request
    user: HostUser


class Lifecycle:
    """A cgroup below `parent`, a mount namespace and host users. Creating it raises `OSError`."""

    def __init__(
        self, name: str, parent: Cgroup, settings: Settings, oci_runtimes: Iterable[OciRuntime]
    ) -> None:
        folder = settings.oci_dir
        self.cgroup = parent.child(PREFIX + name)
        self._users = HostUsers(folder / "users", settings.oci_first_uid)
        self._numbers = itertools.count(1)
        self._held: dict[str, _Held] = {}
        self._stuck: set[OciContainer] = set()
        self._configs: dict[tuple[object, ...], str] = {}
        self._filesystems: dict[int, Filesystem] = {}
        self._zombies = ZombieReaper()
        with ExitStack() as stack:
            record = CgroupRecord(folder / "workers", PREFIX + name, self.cgroup)
            stack.callback(lambda: record.close(removed=not self.cgroup.exists()))
            stack.callback(self._users.close)
            stack.callback(self.cgroup.remove)
            self.cgroup.create_as_parent()
            paths = {each.path for each in oci_runtimes}
            self._launcher = Launcher(folder / "roots", self.cgroup, paths)
            stack.callback(self._launcher.close)
            self._cleanup = stack.pop_all()

    def start(self, request: Request) -> OciContainer:
        """Raises `EngineError`, and then leaves nothing behind."""
        with as_engine_error("start a container"):
            held = self._hold(request)
            container = held.container
            try:
                self.cgroup.child(container.name).create()
                container.resize(request.size)
                self._submit(partial(self._launch, held)).result()
            except Exception:
                container.destroy(force=True)
                raise
        return container

    def try_host(self) -> None:
        """Make what a first container would need. Raises `OSError`."""
        user = self._users.take()
        self._users.give_back(user)
        self._submit(partial(Filesystem, user)).result()

    def sweep(self) -> int:
        """Try again to remove the containers that would not go, and return how many those are."""
        self._zombies.reap({held.container.pid for held in self._held.copy().values()})
        stuck = [self._stuck.pop() for _ in range(len(self._stuck))]
        for container in stuck:
            self._remove_later(container)
        return len(stuck)

    def close(self) -> None:
        """Return once every container is gone, those of running jobs included."""
        self._launcher.finish()
        try:
            self._cleanup.close()
            for held in self._held.copy().values():
                held.container.kill()
                held.container.reap()
        except OSError as error:
            logger.warning("Cannot remove this worker's containers: %s", error)

    def _hold(self, request: Request) -> _Held:
        # The number comes first, since a name such as `memory.max` is taken in a cgroup.
        name = f"{next(self._numbers)}-{request.spec.runtime.name}"
        cgroup, size = self.cgroup.child(name), request.size
        container = OciContainer(name, cgroup, size, request.capabilities, self._remove_later)
        held = self._held[name] = _Held(container, request, self._users.take())
        return held

    def _submit(self, work: Callable[[], object]) -> Future[object]:
        try:
            return self._launcher.submit(work)
        except RuntimeError as error:
            raise EngineError("The worker is stopping, or can start no thread.") from error

    def _launch(self, held: _Held) -> None:
        """Runs in the launcher's namespace."""
        container, request = held.container, held.request
        bundle = BUNDLES / container.name
        filesystem = self._filesystem(held.user)
        filesystem.show(request.root)
        bundle.mkdir()
        (bundle / "config.json").write_text(self._config(held, filesystem))
        path = request.oci_runtime.path
        oci_runtime = replace(request.oci_runtime, path=self._launcher.aliases.get(path, path))
        cgroup = self._launcher.cgroup.child(container.name)
        argv = oci_runtime.command(STATE, bundle, cgroup, rlimits(request.spec))
        container.launch(argv, oci_runtime, bundle / PID_FILE)

    def _filesystem(self, user: HostUser) -> Filesystem:
        if user.uid not in self._filesystems:
            self._filesystems[user.uid] = Filesystem(user)
        return self._filesystems[user.uid]

    def _config(self, held: _Held, filesystem: Filesystem) -> str:
        """Its config.json. Building one takes half a millisecond, so the texts are kept."""
        request, spec = held.request, held.request.spec
        key = spec.runtime.name, spec.disk_mb, request.root.name, held.user.uid
        if not (text := self._configs.get(key)):
            place = Placement(
                oci_runtime=request.oci_runtime,
                rootfs=filesystem.rootfs,
                dev=filesystem.dev,
                image_env=request.root.env,
                user=held.user,
                cgroup=self._launcher.cgroup.child(_ANY_NAME),
                cgroup_name=_ANY_NAME,
                apparmor_profile=request.apparmor_profile,
            )
            if len(self._configs) >= _KEPT_CONFIGS:
                self._configs.clear()
            text = self._configs[key] = json.dumps(bundle_config(spec, place))
        return text.replace(_ANY_NAME, held.container.name)

    def _remove_later(self, container: OciContainer) -> None:
        container.kill()
        try:
            self._submit(partial(self._remove, container))
        except EngineError:  # `close` or `sweep` removes it.
            self._stuck.add(container)

    def _remove(self, container: OciContainer) -> None:
        """Runs in the launcher's namespace. It does the work of the runtime's `delete`."""
        name = container.name
        try:
            container.reap()
            self._launcher.cgroup.child(name).remove()
            for path in (BUNDLES / name, STATE / name):
                shutil.rmtree(path, ignore_errors=True)
        except OSError as error:
            logger.warning("Cannot yet remove a container: %s", error)
            self._stuck.add(container)
        else:
            self._users.give_back(self._held.pop(name).user)
