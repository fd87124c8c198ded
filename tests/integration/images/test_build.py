"""Building on real Docker. Each test starts from an image of its own."""

import http.server
import io
import os
import signal
import ssl
import subprocess
import sys
import threading
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sandpool.errors import BuildError
from sandpool_worker.images import build_images, origin
from sandpool_worker.images.layer import Origin
from sandpool_worker.images.recipe import top_layer
from tests.support.images import build_image, find_image, saved

WHEEL = "greeting-1.0-py3-none-any.whl"
# A stand-in for a package manager that takes a while.
SLOW_APT = (
    "printf '#!/bin/sh\\necho Fetched it\\nsleep 60\\n' > /usr/local/bin/apt-get;"
    "chmod +x /usr/local/bin/apt-get"
)


def wheel():
    info = "greeting-1.0.dist-info"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("greeting.py", "print('hello')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", "")
    return buffer.getvalue()


@pytest.fixture
def index(monkeypatch, tmp_path):
    """A private package index, with its own certificate and a password, set up as pip's."""
    secret = uuid.uuid4().hex
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=index -addext subjectAltName=DNS:localhost"
    command = ["openssl", "req", *options.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    pages = {"/greeting/": f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(), f"/{WHEEL}": wheel()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            found = 200 if self.path in pages else 404
            self.send_response(found if "Authorization" in self.headers else 401)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(pages.get(self.path, b""))))
            self.end_headers()
            self.wfile.write(pages.get(self.path, b""))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", f"https://me:{secret}@localhost:{server.server_port}/")
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        monkeypatch.setenv("ftp_proxy", f"http://{secret}.invalid")
        monkeypatch.setenv("no_proxy", "localhost")
        yield [secret, cert.read_text().splitlines()[1]]
        server.shutdown()


def containers_of(api, runtime):
    return [c["Id"] for c in api.containers(all=True) if c["Image"] == runtime.image]


def test_an_operators_image_gains_the_user_and_keeps_its_own_settings(api, own, sandbox):
    runtime = own(
        "echo node:x:1000:1000::/home/node:/bin/sh >> /etc/passwd; echo node:x:1000: >> /etc/group;"
        "mkdir /workspace; touch /workspace/left; cp /bin/true /opt/root; chmod 6755 /opt/root;"
        "find /usr -name 'libnss_myhostname*' -delete",
        ["ENV COLOUR=blue", "VOLUME /data", "USER node", 'ENTRYPOINT ["false"]'],
    )
    assert find_image(api, runtime) is None

    image = build_image(api, runtime, progress=print)

    assert find_image(api, runtime) == image
    assert (image.volumes, image.resolves_localhost) == (("/data",), False)
    script = "id; echo ~sandbox $COLOUR; stat -c %a /opt/root; ls /opt/sandpool/*/__pycache__"
    lines = sandbox(image, ["bash", "-c", script]).out.splitlines()
    assert lines[:3] == [
        "uid=1000(sandbox) gid=1000(sandbox) groups=1000(sandbox)",
        "/tmp blue",
        "755",
    ]
    assert any(line.endswith(".pyc") for line in lines)


def test_a_build_uses_the_hosts_index_and_certificates_and_keeps_neither(api, own, sandbox, index):
    image = build_image(api, own(pip=("greeting>=1",)), progress=print)

    assert sandbox(image, ["python3", "-c", "import greeting"]).out == "hello\n"
    details = repr([api.inspect_image(image.id), api.history(image.id)])
    assert not any(secret in details for secret in [*index, "PIP_INDEX_URL", "SSL_CERT_FILE"])
    # The export holds every layer, so it would show a file that a later layer deletes.
    tail = b""
    with saved(image.id) as archive:
        while chunk := archive.read(2**20):
            window, tail = tail + chunk, chunk[-100:]
            assert not any(secret.encode() in window for secret in index)


def test_a_missing_pip_package_is_named_and_nothing_is_left(api, own, index):
    runtime = own(pip=("absent",))

    with pytest.raises(BuildError, match=r"(?s)'own'.*found for absent.*`pip` list") as raised:
        build_image(api, runtime, progress=print)

    assert index[0] not in str(raised.value)
    assert find_image(api, runtime) is None
    assert containers_of(api, runtime) == []


def test_build_commands_run_in_order_as_root_and_what_they_make_stays(api, own, sandbox):
    runtime = own(build=("id -u > /opt/made", "cd /opt\necho 'and then' >> made"))

    image = build_image(api, runtime, progress=print)

    assert sandbox(image, ["cat", "/opt/made"]).out == "0\nand then\n"


@pytest.mark.parametrize("says", ["no such luck", "error: no such luck"])
def test_a_build_command_that_fails_is_named_with_what_it_said(api, own, says):
    runtime = own(build=("true", f"echo {says}; false; true"))

    with pytest.raises(BuildError, match=f"{says}\n.*status 1: echo .*\n.*`build` list"):
        build_image(api, runtime, progress=print)


def test_a_failure_names_a_private_log_with_all_of_the_steps_output(api, own):
    runtime = own(build=("echo from https://me:secret@a.example/; seq 1000; false",))

    with pytest.raises(BuildError) as raised:
        build_image(api, runtime, progress=print)

    log = Path(str(raised.value).rpartition("The step's output is in ")[2])
    assert log.read_text().splitlines()[:1001] == [
        "from https://***@a.example/",
        *map(str, range(1, 1001)),
    ]
    assert "secret" not in log.read_text()
    assert log.stat().st_mode & 0o077 == 0
    assert len(str(raised.value).splitlines()) < 10


def test_an_image_without_python_is_refused_with_the_remedy(api, own):
    runtime = own("rm -f /usr/bin/python3 /usr/local/bin/python3")

    with pytest.raises(BuildError, match=r'apt = \["python3"\]'):
        build_image(api, runtime, progress=print)

    assert containers_of(api, runtime) == []


def test_an_image_that_cannot_be_pulled_is_named(api, monkeypatch):
    monkeypatch.setattr(origin, "_pull", lambda api, name: "no such host")

    with pytest.raises(BuildError, match=r"absent:1 .*no such host.*docker login"):
        origin.obtain_origin(api, Origin("absent:1"), refresh=False, progress=print)


def test_without_a_registry_or_mmdebstrap_the_error_has_the_command(api, monkeypatch, tmp_path):
    monkeypatch.setattr(origin, "_pull", lambda api, name: "no such host")
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(BuildError, match="apt-get install mmdebstrap"):
        origin.obtain_origin(
            api, Origin("absent:1", replaceable=True), refresh=True, progress=print
        )


def test_simultaneous_builds_do_the_work_once(api, own):
    runtime, lines = own(), []

    with ThreadPoolExecutor(3) as pool:
        images = set(pool.map(lambda _: build_image(api, runtime, progress=lines.append), range(3)))

    assert len(images) == 1
    assert lines.count("Adding the supervisor") == 1


def test_a_build_leaves_no_reply_for_python_to_complain_of(api, own, monkeypatch):
    streams, attach = [], api.attach_socket

    def attach_and_keep(*args, **options):
        streams.append(attach(*args, **options))
        return streams[-1]

    monkeypatch.setattr(api, "attach_socket", attach_and_keep)

    build_image(api, own(), progress=print)

    assert {stream._response.raw._original_response.closed for stream in streams} == {True}


def test_a_new_supervisor_rebuilds_one_layer_and_keeps_the_age(api, own):
    runtime, lines = own(), []
    first = build_image(api, runtime, progress=print)
    api.remove_image(top_layer(runtime).tag)

    second = build_image(api, runtime, progress=lines.append)

    assert lines == ["Adding the supervisor"]
    assert second.created_at == first.created_at


def test_a_refresh_replaces_a_shared_image_once_under_the_same_tag(api, own, monkeypatch):
    monkeypatch.setattr(origin, "_pull", lambda api, name: None)
    monkeypatch.setattr(api, "prune_images", lambda filters: None)  # Others share this daemon.
    runtime, lines = own(), []
    old = build_image(api, runtime, progress=print)
    started = datetime.now(UTC)
    twins = [runtime, runtime.model_copy(update={"name": "twin"})]

    new = build_images(api, twins, refresh=True, progress=lines.append)

    api.remove_image(old.id)
    assert new["own"] == new["twin"] == find_image(api, runtime)
    assert (new["own"].tag, lines.count("Adding the sandbox user")) == (old.tag, 1)
    assert new["own"].id != old.id
    assert old.created_at < started < new["own"].created_at


def test_an_interrupted_build_removes_its_container(api, own):
    runtime = own(SLOW_APT, apt=("slow",))

    def interrupt(line):
        if "Fetched" in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_image(api, runtime, progress=interrupt)

    assert containers_of(api, runtime) == []


def test_a_killed_builds_container_leaves_by_itself(api, own):
    runtime = own(SLOW_APT, apt=("slow",))
    script = (
        "import sys\n"
        "from sandpool.models.runtime import Runtime\n"
        "from sandpool_worker.docker_daemon import connect\n"
        "from sandpool_worker.images import build_images\n"
        "build_images(connect(), [Runtime.model_validate_json(sys.argv[1])], progress=print)"
    )
    command = [sys.executable, "-uc", script, runtime.model_dump_json(exclude_unset=True)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as builder:
        assert any("Fetched" in line for line in builder.stdout)
        (container,) = containers_of(api, runtime)
        events = api.events(filters={"container": container, "event": "destroy"})
        builder.send_signal(signal.SIGKILL)

    next(events)
    events.close()
    assert containers_of(api, runtime) == []
