"""Flower's address and password."""

import errno
import os
import secrets
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from sandpool.errors import ConfigError, StartupError
from sandpool.settings import Settings

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 5555
USER = "sandpool"


def password(settings: Settings) -> str:
    """The configured password, else one that is made once and kept for this user alone."""
    if settings.flower_password:
        secret = settings.flower_password.get_secret_value()
    else:
        secret = _kept_password(settings.home / "flower-password")
    if not (secret and secret.isascii()):  # Flower can compare nothing else.
        raise ConfigError("Flower's password must be ASCII text; set SANDPOOL_FLOWER_PASSWORD.")
    return secret


def describe(settings: Settings, host: str, port: int) -> str:
    """The URL and login, for the user. A configured password is not shown."""
    secret = password(settings)
    shown = "from SANDPOOL_FLOWER_PASSWORD" if settings.flower_password else secret
    place = f"[{host}]" if ":" in host else host
    return f"http://{place}:{port}/tasks  (user {USER}, password {shown})"


def listen(host: str, port: int, remedy: str = "give another --port or --host") -> socket.socket:
    if not host:  # To a socket, that means every interface.
        raise ConfigError(f"Flower's address is empty; give one, such as {LOOPBACK}.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "There is no such address"
        reason = "another program has that port" if number == errno.EADDRINUSE else reason.lower()
        raise StartupError(f"Flower cannot listen on {host}:{port} ({reason}); {remedy}.") from None


def free_port(port: int, remedy: str = "give another port") -> int:
    """`port`, or any free one for 0. Raises `StartupError` if it is taken."""
    with listen(LOOPBACK, port, remedy) as listener:
        return int(listener.getsockname()[1])


def _kept_password(path: Path) -> str:
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # It is linked into place complete and with mode 600, so two first starts agree.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                print(secrets.token_hex(12), file=draft, flush=True)
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise ConfigError(
            f"Cannot keep Flower's password in {path} ({error.strerror}); set "
            "SANDPOOL_FLOWER_PASSWORD, or set SANDPOOL_HOME to a writable folder."
        ) from None
