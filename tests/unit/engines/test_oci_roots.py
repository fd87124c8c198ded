"""Unpacking images for the OCI engine, and keeping them for as long as they are used."""

import io
import os
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from sandpool_worker.engines.oci.roots import Roots
from sandpool_worker.sandbox.engine import Image
from sandpool_worker.sandbox.interface import EngineError
from tests.support.waiting import missing

FIRST_UID = 1_000_000
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The OCI engine is for Linux.")


def image(name="a", tag="tag"):
    return Image(f"sha256:{name}", tag, datetime(2026, 1, 1, tzinfo=UTC), (), True)


def entry(name, type=tarfile.REGTYPE, **fields):
    made = tarfile.TarInfo(name)
    made.type, made.mode = type, 0o755
    for field, value in fields.items():
        setattr(made, field, value)
    return made


def export_of(*entries, cut_at=None, during=lambda: None):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for each in (entry("etc", tarfile.DIRTYPE), entry("etc/hosts", size=5000), *entries):
            archive.addfile(each, io.BytesIO(bytes(each.size)))

    @contextmanager
    def export():
        during()
        yield io.BytesIO(buffer.getvalue()[:cut_at]), ["A=b"]

    return export


@pytest.fixture
def roots(tmp_path):
    return Roots(tmp_path / "roots", FIRST_UID)


def folders(roots):
    return sorted(path.name[0] for path in roots.folder.iterdir() if path.is_dir())


def test_a_root_has_its_image_its_variables_and_a_name_for_localhost(roots):
    name = roots.unpack(image(), export_of()).name

    found = Roots(roots.folder, FIRST_UID).newest("tag")

    assert (found.name, found.image, found.env) == (name, image(), ["A=b"])
    assert "127.0.0.1\tlocalhost" in (roots.folder / name / "rootfs/etc/hosts").read_text()


def test_two_workers_unpack_an_image_once_and_neither_sees_part_of_it(roots):
    other, begun, go, seen = (
        Roots(roots.folder, FIRST_UID),
        threading.Event(),
        threading.Event(),
        [],
    )

    def during():
        seen.append((other.find(image()), other.newest("tag")))
        begun.set()
        assert go.wait(30)

    with ThreadPoolExecutor() as threads:
        both = [
            threads.submit(each.unpack, image(), export_of(during=during))
            for each in (roots, other)
        ]
        assert begun.wait(30)
        other.remove_unused(lambda _: {})
        go.set()

    assert both[0].result().name == both[1].result().name
    assert seen == [(None, None)]


@pytest.mark.parametrize(
    "cut_at", [3000, 512, 600], ids=["in-a-file", "between-two", "in-a-header"]
)
def test_an_export_that_breaks_off_leaves_nothing_and_the_next_try_works(roots, cut_at):
    with pytest.raises(EngineError, match="tag could not be unpacked"):
        roots.unpack(image(), export_of(cut_at=cut_at))

    assert (folders(roots), roots.find(image())) == ([], None)
    assert roots.unpack(image(), export_of())


def test_what_a_killed_worker_was_unpacking_is_removed(roots):
    (roots.folder / "staging/rootfs").mkdir(parents=True)

    roots.remove_unused(lambda _: {})

    assert folders(roots) == []


def test_a_root_goes_once_docker_has_replaced_its_image_and_no_worker_holds_it(roots):
    old = roots.unpack(image("a"), export_of())
    roots.unpack(image("b"), export_of())
    assert roots.newest("tag").image == image("b")

    roots.remove_unused(lambda _: {"tag": "sha256:b"})
    assert folders(roots) == ["a", "b"]

    del old
    roots.remove_unused(lambda _: {"tag": "sha256:b"})
    assert folders(roots) == ["b"]


def test_a_root_that_no_worker_has_used_for_a_week_goes_though_docker_has_its_image(roots):
    for name in "ab":
        root = roots.unpack(image(name, tag=name), export_of())
        os.utime(root.hold.file.fileno(), (0, 0))
    root.mark_used()
    del root

    roots.remove_unused(lambda tags: {tag: f"sha256:{tag}" for tag in tags})

    assert folders(roots) == ["b"]


def test_owners_move_to_the_sandboxes_ids_and_no_device_or_setuid_bit_is_kept(roots):
    if os.geteuid() != 0:
        missing("Only root can set a file's owner.")
    export = export_of(
        entry("su", mode=0o6755, gid=5),
        entry("users-own", mode=0o600, uid=1000, gid=7),
        entry("far", uid=10**6),
        entry("disk", tarfile.BLKTYPE),
    )

    rootfs = roots.folder / roots.unpack(image(), export).name / "rootfs"

    files = {path.name: path.stat() for path in rootfs.iterdir() if not path.is_dir()}
    assert {
        name: (info.st_mode & 0o7777, info.st_uid - FIRST_UID, info.st_gid - FIRST_UID)
        for name, info in files.items()
    } == {"su": (0o755, 0, 5), "users-own": (0o660, 0, 1000), "far": (0o755, 65534, 0)}


@pytest.mark.parametrize(
    "way", ["absolute", "parent", "through-a-link", "over-a-link", "hard-link"]
)
def test_no_entry_reaches_outside_the_root(roots, tmp_path, way):
    (victim := tmp_path / "victim").write_text("kept")
    entries = {
        "absolute": [entry(str(victim))],
        "parent": [entry("../../../victim")],
        "through-a-link": [entry("a", tarfile.SYMTYPE, linkname=str(tmp_path)), entry("a/victim")],
        "over-a-link": [entry("a", tarfile.SYMTYPE, linkname=str(victim)), entry("a")],
        "hard-link": [entry("a", tarfile.LNKTYPE, linkname="../../../victim")],
    }

    with pytest.raises(EngineError, match="leads out of the image"):
        roots.unpack(image(), export_of(*entries[way]))

    assert (victim.read_text(), victim.stat().st_nlink) == ("kept", 1)


def test_a_link_to_a_hosts_path_stays_a_link_and_changes_nothing_there(roots, tmp_path):
    (victim := tmp_path / "victim").write_text("kept")
    before = victim.stat()
    export = export_of(
        entry("etc/hostname", tarfile.SYMTYPE, linkname=str(victim)),
        entry("again", tarfile.LNKTYPE, linkname="etc/hostname"),
        entry("later", size=10),
    )

    rootfs = roots.folder / roots.unpack(image(), export).name / "rootfs"

    assert (rootfs / "again").readlink() == victim
    assert (victim.stat(), victim.read_text()) == (before, "kept")
