"""Finds Redis's URL, including the Unix socket of an embedded Redis."""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote

from sandpool.errors import ConfigError
from sandpool.settings import Settings

_LONGEST_SOCKET_PATH = 100


def redis_url(settings: Settings) -> str:
    """The configured Redis, else that of this user's `sandpool up`."""
    return settings.redis_url or socket_url(socket_path(settings.home / "up"))


def socket_url(path: Path) -> str:
    return f"unix://{quote(str(path))}"


def socket_path(folder: Path) -> Path:
    """The socket of an embedded Redis whose state is in `folder`."""
    path = folder / "redis.sock"
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        return path
    shortcut = Path(f"/tmp/sandpool-{os.getuid()}")
    shortcut.mkdir(mode=0o700, exist_ok=True)
    info = shortcut.lstat()
    if info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise ConfigError(f"{shortcut} is not private; set SANDPOOL_HOME to a shorter path.")
    return shortcut / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:24]}.sock"


def without_secrets(url: str) -> str:
    """The URL without its login and options, for use in messages."""
    # Not by the URL's grammar, which takes an unescaped `/` or `#` for the end of a password.
    scheme, _, rest = url.partition("://")
    place = rest.partition("password=")[0].rpartition("@")[2]
    return f"{scheme}://{place.partition('?')[0]}"
