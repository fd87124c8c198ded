"""The file tools of `sandpool mcp` reach nothing outside `--root`, in either direction."""

import asyncio
import os

import pytest

from sandpool import Limits
from sandpool.agents.mcp.host_files import SharedFolder
from sandpool.agents.mcp.server import ToolDispatcher
from tests.support.agents import async_client, png


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    base = tmp_path_factory.mktemp("host")
    root, outside = base / "root", base / "root-beside"
    (root / "data").mkdir(parents=True)
    outside.mkdir()
    (outside / "secret").write_text("private")
    (root / "data/in.csv").write_text("1,2")
    (root / "data/file-link").symlink_to(outside / "secret")
    (root / "data/folder-link").symlink_to(outside)
    (root / "data/dangling").symlink_to(outside / "new")
    os.mkfifo(root / "data/pipe")
    (base / "alias").symlink_to(root)
    return root, outside


@pytest.fixture(scope="module")
def call(shared_fleet, folders):
    """Calls a tool of one server, whose root was given by way of a link."""
    root = SharedFolder(folders[0].with_name("alias"))
    dispatcher = ToolDispatcher(async_client(shared_fleet), "python", Limits(disk_mb=2), root)

    async def answer(name, arguments):
        return await dispatcher.begin(name, arguments)

    with asyncio.Runner() as runner:
        yield lambda name, **arguments: runner.run(answer(name, arguments))
        runner.run(dispatcher.close())


@pytest.mark.parametrize(
    "path",
    [
        "../root-beside/secret",
        "data/../../root-beside/secret",
        "{outside}/secret",
        "{root}/../root-beside/secret",
        "/{outside}/secret",
        "~/secret",
        "data/file-link",
        "data/folder-link",
        "data/folder-link/secret",
        "data/folder-link/deeper/new",
        "data/dangling",
        "data/pipe",
        "data/in.csv\0",
    ],
)
def test_no_path_leads_out_of_the_root(call, folders, path):
    root, outside = folders
    path = path.format(root=root, outside=outside)
    call("write_file", path="evil/secret", content="changed")

    replies = [
        call("upload", host_path=path, path="stolen"),
        call("list_host_files", host_path=path),
        call("download", path="evil/secret", host_path=path, overwrite=True),
        call("download", path="evil", host_path=path, overwrite=True),
    ]

    assert [each.is_error for each in replies] == [True] * 4
    assert not any("unavailable" in each.text for each in replies)
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"secret": "private"}
    assert "stolen" not in call("list_files").text


def test_a_folder_goes_up_without_its_links(call, folders):
    reply = call("upload", host_path=str(folders[0] / "data"))
    single = call("upload", host_path=str(folders[0].with_name("alias") / "data/in.csv"), path="a/")

    assert reply.text == (
        "Now in /workspace: data/in.csv. Links and special files were left out: data/dangling, "
        "data/file-link, data/folder-link, data/pipe."
    )
    assert call("list_files", path="data").text == "data/in.csv (3 bytes)"
    assert single.text == "Now in /workspace: a/in.csv."
    assert "data/file-link (link)\n" in call("list_host_files", host_path="data").text


def test_a_folder_comes_down_without_its_links_and_through_none(call, folders):
    root, outside = folders
    call("run_shell", command="mkdir -p out/deep; echo 1 > out/deep/a; ln -s /etc/passwd out/link")
    call("write_file", path="trap/a-first", content="harmless")
    call("write_file", path="trap/folder-link/new", content="changed")

    assert call("download", path="/workspace/out/").text == f"Now in {root}: out/deep/a."
    assert os.listdir(root / "out") == ["deep"]
    assert call("download", path="out/link").is_error
    assert call("download", path="../etc/passwd").is_error
    assert "symbolic link" in call("download", path="trap", host_path="data").text
    assert not (root / "data/a-first").exists()
    assert os.listdir(outside) == ["secret"]


def test_a_file_is_replaced_only_on_request_and_not_through_a_hard_link(call, folders, tmp_path):
    report, other = folders[0] / "report", tmp_path / "other"
    other.write_text("old")
    other.chmod(0o700)
    report.hardlink_to(other)
    call("write_file", path="report", content="new")

    assert "pass overwrite" in call("download", path="report").text
    assert report.read_text() == "old"
    assert not call("download", path="report", host_path=".", overwrite=True).is_error
    assert (report.read_text(), other.read_text()) == ("new", "old")
    assert report.stat().st_mode & 0o777 == 0o600


def test_files_are_shown_as_text_or_image_or_refused_in_words(call, folders):
    files = {"long": b"start\n" + b"x" * 50_000 + b"\nend", "p.png": png(), "bin": bytes(9)}
    for name, content in {**files, "huge": bytes(3 << 20)}.items():
        (folders[0] / name).write_bytes(content)
    assert not any(call("upload", host_path=name).is_error for name in files)

    long = call("read_file", path="long").text

    assert (long[:6], long[-4:], len(long) < 10_200) == ("start\n", "\nend", True)
    assert call("read_file", path="p.png").images[0].data == png()
    assert "is not text" in call("read_file", path="bin").text
    assert "No such file" in call("read_file", path="nothing").text
    assert "the workspace's 2 MiB" in call("upload", host_path="huge").text
    assert "There is no tool 'rm'; use run_python" in call("rm").text


def test_reading_a_file_names_its_encoding_unless_that_is_unicode(call):
    for name in ("cp1252", "utf-16"):
        call("run_python", code=f"open({name!r}, 'w', encoding={name!r}).write('déjà vu, café')")

    assert call("read_file", path="utf-16").text == "déjà vu, café"
    assert call("read_file", path="cp1252").text.startswith("déjà vu, café\n[Read as cp1252;")
