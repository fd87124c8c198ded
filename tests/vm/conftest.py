"""These tests change their host, so they run only in the guest of `make test-vm`."""

from pathlib import Path

collect_ignore_glob = (
    [] if Path("/etc/systemd/system/sandpool-guest-tests.service").exists() else ["test_*.py"]
)
