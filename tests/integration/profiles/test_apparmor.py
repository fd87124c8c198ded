"""The AppArmor profile compiles. Nothing here loads it, so no kernel support is needed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PROFILE = Path(__file__).parents[3] / "profiles/apparmor"
# Without a kernel to ask, the parser would leave out the rules that it thinks cannot be enforced.
FEATURES = "/etc/apparmor.d/abi/3.0"


def parse(profile: Path, *options: str) -> subprocess.CompletedProcess[bytes]:
    parser = shutil.which("apparmor_parser", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if parser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("apparmor_parser is not installed")
    offline = ["--skip-kernel-load", "--skip-cache", "--kernel-features", FEATURES]
    return subprocess.run([parser, *offline, *options, profile], capture_output=True)


def test_the_profile_compiles_with_every_rule_enforced() -> None:
    strict = ["--warn=rule-not-enforced", "--warn=rule-downgraded", "--Werror"]

    compiled = parse(PROFILE, "--stdout", *strict)

    assert compiled.returncode == 0, compiled.stderr
    assert b"sandpool" in compiled.stdout


def test_the_file_defines_the_one_profile_that_the_worker_asks_for() -> None:
    assert parse(PROFILE, "--names").stdout.split() == [b"sandpool"]


def test_the_parser_would_notice_a_mistake(tmp_path: Path) -> None:
    broken = tmp_path / "apparmor"
    broken.write_text(PROFILE.read_text().replace("network packet", "network parcel"))

    assert parse(broken).returncode != 0
