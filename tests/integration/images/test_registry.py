"""Pushing and pulling through a real registry on loopback, which asks for a password."""

import base64
import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import uuid

import pytest

from sandpool.errors import BuildError, ConfigError
from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import connect
from sandpool_worker.images.layer import LAYER_LABEL
from sandpool_worker.images.recipe import top_layer
from sandpool_worker.images.registry import Repository, pull_images, push_images
from tests.support.fleet import SANDPOOL
from tests.support.images import find_image
from tests.support.waiting import eventually, free_port, missing

LOGIN = b"ada:for-tests"
HTPASSWD = (
    "ada:$2b$04$sandpooltestsaltsaltsuWxEUJbBLs5mERquhsVD6swRf5Fq9142\n"  # That login, in bcrypt.
)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Its address."""
    if not shutil.which("docker-registry"):
        missing("docker-registry is not installed; `deploy/setup.sh test` installs it.")
    folder, port = tmp_path_factory.mktemp("registry"), free_port()
    (folder / "htpasswd").write_text(HTPASSWD)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(config))

    def listens():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("wb") as log:
        argv = ["docker-registry", "serve", folder / "config.yml"]
        process = subprocess.Popen(argv, stdout=log, stderr=log)
    try:
        eventually(listens)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


@pytest.fixture
def repository(registry):
    return Repository(f"{registry}/team/{uuid.uuid4().hex}")


@pytest.fixture
def logged_in(api, registry, tmp_path, monkeypatch):
    """A client of the daemon, for a user who has run `docker login`."""
    logins = {"auths": {registry: {"auth": base64.b64encode(LOGIN).decode()}}}
    (tmp_path / "config.json").write_text(json.dumps(logins))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with connect(timeout_s=120) as client:
        yield client


@pytest.fixture
def runtime():
    return Runtime(name="own", image=f"x:{uuid.uuid4().hex}", source="main.py", run=("python3",))


@pytest.fixture
def tiny_image(api, runtime):
    """Put a new image of one file under the runtime's tag. It travels in no time."""
    made = []

    def make(layer="runtime"):
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo(uuid.uuid4().hex))
        name, _, version = top_layer(runtime).tag.partition(":")
        api.import_image_from_data(
            data.getvalue(), name, version, changes=[f"LABEL {LAYER_LABEL}={layer}"]
        )
        made.append(find_image(api, runtime))
        return made[-1]

    yield make
    for image_id in {image.id for image in made} & set(api.images(quiet=True)):
        api.remove_image(image_id, force=True)


def test_a_host_without_the_image_pulls_it_and_builds_nothing(
    logged_in, repository, own, sandbox, tmp_path
):
    runtime = own("echo from the registry > /etc/greeting")
    table = f'[own]\nimage = "{runtime.image}"\nsource = "main.py"\nrun = ["python3"]\n'
    (tmp_path / "runtimes.toml").write_text(table)

    def build(*flags):
        env = os.environ | {"SANDPOOL_RUNTIMES": str(tmp_path / "runtimes.toml")}
        argv = [*SANDPOOL, "build", "own", *flags]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    assert f"own is pushed: {repository.name}:" in build("--push", repository.name).stdout
    built = find_image(logged_in, runtime)
    for tag in (built.tag, top_layer(runtime).parent.tag, runtime.image):
        logged_in.remove_image(tag)
    assert find_image(logged_in, runtime) is None

    build("--pull", repository.name)

    assert find_image(logged_in, runtime) == built
    assert sandbox(built, ["cat", "/etc/greeting"]).out == "from the registry\n"
    assert logged_in.images(repository.name) == []


def test_only_a_refresh_replaces_an_image_that_is_here(
    logged_in, repository, runtime, tiny_image, monkeypatch
):
    monkeypatch.setattr(logged_in, "prune_images", lambda filters: None)  # The daemon is shared.
    pushed = tiny_image()
    push_images(logged_in, {"own": pushed}, repository, progress=print)
    local = tiny_image()

    kept = pull_images(logged_in, [runtime], repository, progress=print)
    refreshed = pull_images(logged_in, [runtime], repository, refresh=True, progress=print)

    assert (kept, refreshed) == ({"own": local}, {"own": pushed})
    assert find_image(logged_in, runtime) == pushed


def test_a_shared_image_travels_once_under_its_architecture(logged_in, repository, tiny_image):
    image, lines = tiny_image(), []

    names = push_images(logged_in, {"a": image, "b": image}, repository, progress=lines.append)

    assert lines == [f"Pushing {names['a']}"]
    assert names["b"] == f"{repository.name}:{image.tag[-16:]}-{logged_in.version()['Arch']}"


def test_an_image_that_was_never_pushed_names_the_command(logged_in, repository, runtime):
    with pytest.raises(BuildError, match=f"sandpool build own --push {repository.name}"):
        pull_images(logged_in, [runtime], repository, progress=print)


def test_another_kind_of_image_is_not_adopted(logged_in, repository, runtime, tiny_image):
    other = tiny_image(layer="other")
    push_images(logged_in, {"own": other}, repository, progress=print)
    logged_in.remove_image(other.tag)

    with pytest.raises(BuildError, match="not an image that sandpool built"):
        pull_images(logged_in, [runtime], repository, progress=print)

    assert find_image(logged_in, runtime) is None


def test_a_user_who_has_not_logged_in_is_told_to(api, repository, runtime, tiny_image):
    with pytest.raises(BuildError, match=f"docker login {repository.host}"):
        pull_images(api, [runtime], repository, progress=print)
    with pytest.raises(BuildError, match=f"docker login {repository.host}"):
        push_images(api, {"own": tiny_image()}, repository, progress=print)

    assert api.images(repository.name) == []


def test_a_registry_that_is_down_is_named(api, runtime):
    host = f"127.0.0.1:{free_port()}"

    with pytest.raises(BuildError, match=f"can reach {host}"):
        pull_images(api, [runtime], Repository(f"{host}/runtimes"), progress=print)


@pytest.mark.parametrize(
    "name",
    ["", "runtimes", "team/runtimes", "r.test", "r.test/A", "r.test/a:1", "https://r.test/a"],
)
def test_a_repository_needs_its_registry_and_nothing_more(name):
    with pytest.raises(ConfigError, match="such as"):
        Repository(name)


def test_a_password_in_a_repositorys_name_is_not_repeated():
    with pytest.raises(ConfigError) as caught:
        Repository("ada:hunter2@r.test/a")

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("host", ["localhost", "r.test", "registry:5000", "[::1]:5000"])
def test_a_registry_is_known_as_docker_knows_it(host):
    assert Repository(f"{host}/a-b/c_d").host == host
