"""The OCI runtimes that this engine can drive, and how each is started."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from sandpool.errors import EngineUnavailable
from sandpool.formatting import escape_unprintable
from sandpool_worker.engines.oci.cgroups import Cgroup

Kind = Literal["crun", "runc", "runsc"]
KINDS: tuple[Kind, ...] = ("crun", "runc", "runsc")
PID_FILE = "pid"
_JOIN_CGROUP = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'
# Debian and Ubuntu keep runc here, off an ordinary PATH.
_SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class OciRuntime:
    """An OCI runtime on this host. "Runtime" alone means a language's, everywhere in sandpool."""

    kind: Kind
    path: Path
    version: str

    @property
    def detaches(self) -> bool:
        """Whether it exits once the container runs. runsc stays, to report the exit code."""
        return self.kind != "runsc"

    @property
    def inherits_rlimits(self) -> bool:
        """runc sets them from outside, which takes CAP_SYS_RESOURCE. Not every root has that."""
        return self.kind == "runc"

    def command(
        self, state: Path, bundle: Path, cgroup: Cgroup, rlimits: Mapping[str, int]
    ) -> list[str]:
        """Starts the container with the caller's own standard streams."""
        start, run = [str(self.path), f"--root={state}"], ["run", f"--bundle={bundle}", bundle.name]
        if self.kind == "runsc":
            # It would insist on controllers that a sandbox has no use for.
            tasks = {f"{folder}/cgroup.procs" for folder in cgroup.folders.values()}
            options = ["--network=none", "--ignore-cgroups"]
            return ["sh", "-c", _JOIN_CGROUP, "sh", *tasks, "--", *start, *options, *run]
        # A keyring for each container would count against one small quota.
        run[1:1] = ["--detach", f"--pid-file={bundle / PID_FILE}", "--no-new-keyring"]
        if self.inherits_rlimits:
            start[:0] = ["prlimit", *(f"--{name}={limit}" for name, limit in rlimits.items())]
        return start + run

    def failure(self, stderr: str) -> str:
        return f"{self.kind} could not start a container: {_reason(stderr) or 'it gave no reason'}."


def find_oci_runtime(name: str) -> OciRuntime | None:
    """The runtime with this name or path, if it is installed. Raises `EngineUnavailable`."""
    if not (found := shutil.which(name) or shutil.which(name, path=_SYSTEM_PATH)):
        return None
    try:
        words = _version_text(found).split()
    except (OSError, subprocess.SubprocessError) as error:
        said = error.stderr if isinstance(error, subprocess.CalledProcessError) else ""
        reason = _reason(said) or error
        raise EngineUnavailable(f"{found} does not start ({reason}); install it again.") from None
    for kind in KINDS:
        if words[:2] == [kind, "version"] and words[2:]:
            return OciRuntime(kind, Path(found).resolve(), words[2])
    raise EngineUnavailable(f"{found} is not crun, runc or runsc; name one of those.")


def _reason(stderr: str) -> str:
    """The last line that a runtime printed, without the fields of a log line."""
    line = stderr.strip().rpartition("\n")[2]
    return escape_unprintable(line.partition(' msg="')[2] or line)[:400].rstrip('".')


def _version_text(program: str) -> str:
    """Even for this, Debian 13's crun needs a state folder, and our unit makes /run read-only."""
    with TemporaryDirectory() as folder:
        return subprocess.check_output(
            [program, "--version"],
            env=os.environ | {"XDG_RUNTIME_DIR": folder},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            timeout=30,
        )


def default_oci_runtime(chosen: str | None) -> OciRuntime:
    """The operator's choice, else crun, else runc. Raises `EngineUnavailable`."""
    for name in [chosen] if chosen else ["crun", "runc"]:
        if oci_runtime := find_oci_runtime(name):
            return oci_runtime
    if chosen:
        raise EngineUnavailable(
            f"There is no program {chosen!r}; install it, or correct SANDPOOL_OCI_RUNTIME."
        )
    raise EngineUnavailable(
        "The OCI engine needs crun or runc, and neither is on PATH; install the package crun."
    )
