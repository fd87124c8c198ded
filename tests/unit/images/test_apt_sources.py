"""Choosing Debian's archives from a host's apt sources."""

import pytest

from sandpool_worker.images.apt_sources import AptSource, apt_logins, debian_sources

MIRROR = "http://mirror.example/debian"
SECURITY = "http://mirror.example/debian-security"


@pytest.fixture
def sources(tmp_path):
    def read(files, release="ID=debian\nVERSION_CODENAME=bookworm\n"):
        for name, text in {"../os-release": release, **files}.items():
            path = (tmp_path / "etc/apt" / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return [(source.uri, source.suite) for source in debian_sources(tmp_path)]

    return read


def test_one_line_sources_give_the_release_its_updates_and_security(sources):
    listing = f"""
        deb cdrom:[Debian 12]/ bookworm main
        deb {SECURITY} bookworm-security main contrib
        # deb http://old.example/debian bookworm main
        deb-src http://source.example/debian bookworm main
        deb [arch=amd64] {MIRROR} bookworm main  # nearby
        deb {MIRROR} bookworm-updates main
        deb {MIRROR} bookworm-backports main
    """
    assert sources({"sources.list": listing}) == [
        (MIRROR, "bookworm"),
        (MIRROR, "bookworm-updates"),
        (SECURITY, "bookworm-security"),
    ]


def test_deb822_stanzas_may_hold_comments_folded_lines_and_disabled_entries(sources):
    stanzas = (
        "Types: deb\nEnabled: no\nURIs: http://off.example/debian\nSuites: bookworm\n"
        "Components: main\n\n"
        f"Types: deb deb-src\n# a remark\nURIs: {MIRROR}\nSuites: bookworm\n bookworm-updates\n"
        "Components: main\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg\n"
    )
    assert sources({"sources.list.d/debian.sources": stanzas}) == [
        (MIRROR, "bookworm"),
        (MIRROR, "bookworm-updates"),
    ]


def test_vendors_that_reuse_debians_suite_names_are_ignored(sources):
    files = {
        "sources.list.d/a.list": "deb [signed-by=/k.gpg] https://a.example/debian bookworm main",
        "sources.list.d/b.list": "deb https://b.example/linux/debian bookworm stable",
        "sources.list.d/c.list": "deb https://c.example stable main",
        "sources.list.d/d.list": "deb https://d.example bookworm main",
        "sources.list.d/e.list.disabled": "deb https://e.example/debian bookworm main",
        "sources.list.d/z.list": f"deb {MIRROR} stable main",
    }
    assert sources(files) == [(MIRROR, "bookworm")]


def test_a_cloud_images_mirror_list_is_followed(sources):
    files = {
        "sources.list": "deb mirror+file:///etc/apt/mirrors/debian.list bookworm main",
        "mirrors/debian.list": f"# ours\n{MIRROR}\tpriority:1\n",
    }
    assert sources(files) == [(MIRROR, "bookworm")]


@pytest.mark.parametrize("release", ["ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble\n", ""])
def test_a_host_that_is_not_debian_has_none(sources, release):
    assert sources({"sources.list": "deb http://mirror.example/ubuntu noble main"}, release) == []


def test_a_password_in_an_address_becomes_a_login():
    private = AptSource("https://me:p%40ss@mirror.example:8443/debian", "bookworm")

    assert apt_logins([AptSource(MIRROR, "bookworm"), private]) == (
        "machine https://mirror.example:8443/debian login me password p@ss\n"
    )
