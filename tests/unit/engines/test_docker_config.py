"""The Docker engine translates the whole policy, into exactly these options."""

import json
from datetime import UTC, datetime

from sandpool.assets import asset
from sandpool.runtimes import load_runtimes
from sandpool_worker.engines.docker.config import container_config, guard_options, update_config
from sandpool_worker.sandbox import policy
from sandpool_worker.sandbox.engine import ContainerSpec, Image, Resources, WorkerLabels
from sandpool_worker.sandbox.policy import Guard

SIZE = Resources(2**26, 0.5, 8)
CGROUP = {"Memory": 2**26, "MemorySwap": 2**26, "CpuPeriod": 100_000, "CpuQuota": 50_000}
CGROUP |= {"PidsLimit": 8}
SCRATCH = "rw,nosuid,nodev,size=2m,nr_inodes=2304,uid=1000,gid=1000"


def spec_of(declared=(), **changes):
    runtime = load_runtimes()["python"].model_copy(update=changes)
    image = Image("id", "tag", datetime.now(UTC), declared, resolves_localhost=True)
    return ContainerSpec(runtime, image, 2, WorkerLabels("n", "i", "w"))


def test_every_guard_is_translated_and_only_one_is_left_to_dockers_defaults():
    options = guard_options(spec_of(), SIZE, apparmor=True)

    assert set(options) == set(Guard)
    assert [guard for guard in Guard if not options[guard]] == [Guard.DEVICES]


def test_the_create_request_is_exactly_this():
    spec = spec_of()
    open_files = spec.runtime.ceilings.open_files

    assert container_config(spec, SIZE, apparmor=True) == {
        "Image": "id",
        "Entrypoint": ["python3", "-u", "/opt/sandpool/supervisor/__main__.py"],
        "Cmd": [],
        "WorkingDir": "/workspace",
        "Labels": {
            "sandpool.namespace": "n",
            "sandpool.installation": "i",
            "sandpool.worker": "w",
            "sandpool.runtime": "python",
        },
        "User": "1000:1000",
        "Env": ["HOME=/tmp", "USER=sandbox", "LANG=C.UTF-8", "PYTHONDONTWRITEBYTECODE=1"],
        "Hostname": "sandbox",
        "Healthcheck": {"Test": ["NONE"]},
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True),
        "AttachStderr": True,
        "NetworkDisabled": True,
        "HostConfig": {
            "CapDrop": ["ALL"],
            "SecurityOpt": [
                "no-new-privileges",
                f"seccomp={policy.seccomp_profile()}",
                "apparmor=sandpool",
            ],
            "NetworkMode": "none",
            "IpcMode": "private",
            "CgroupnsMode": "private",
            "Init": False,
            "Ulimits": [
                {"Name": "core", "Soft": 1, "Hard": 1},
                {"Name": "nofile", "Soft": open_files, "Hard": open_files},
            ],
            "Runtime": "",
            "LogConfig": {"Type": "none"},
            "AutoRemove": True,
            "ReadonlyRootfs": True,
            "Tmpfs": {
                "/workspace": f"{SCRATCH},mode=755,exec",
                "/tmp": f"{SCRATCH},mode=1777,exec",
                "/dev/shm": f"{SCRATCH},mode=1777,noexec",
            },
            "Mounts": [],
            **CGROUP,
        },
    }
    assert update_config(SIZE) == CGROUP


def test_an_images_volume_is_covered_unless_something_else_is_mounted_there():
    spec = spec_of(("/data/", "/tmp", "/given"), volumes={"/given": "/srv", "/named": "shared"})

    host = container_config(spec, SIZE, apparmor=False)["HostConfig"]

    assert set(host["Tmpfs"]) == {"/data", "/workspace", "/tmp", "/dev/shm"}
    assert host["Tmpfs"]["/data"] == "ro,size=4k"
    assert host["Tmpfs"]["/tmp"] == f"{SCRATCH},mode=1777,exec"
    bind = {"Type": "bind", "BindOptions": {"NonRecursive": True}}
    assert host["Mounts"] == [
        {"Source": "/srv", "Target": "/given", "ReadOnly": True, **bind},
        {"Source": "shared", "Target": "/named", "ReadOnly": True, "Type": "volume"},
    ]


def test_the_seccomp_profile_loses_only_its_comments():
    shipped = json.loads(asset("profiles", "seccomp.json").read_bytes())
    groups = [{k: v for k, v in each.items() if k != "comment"} for each in shipped["syscalls"]]

    assert json.loads(policy.seccomp_profile()) == shipped | {"syscalls": groups}
