"""Reads the host's settings that a build needs: proxies, package index and CA bundle."""

import configparser
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from sandpool.errors import BuildError
from sandpool_worker.images.apt_sources import apt_logins, debian_sources

HOST_DIR = "/.sandpool-build"
"""Where the settings' files are in the container during a build."""

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
# Only how to reach packages. Options such as `user` or `target` describe the host's own Python.
_PIP_OPTIONS = (
    "index-url", "extra-index-url", "find-links", "trusted-host", "proxy", "cert", "client-cert",
    "timeout", "default-timeout", "retries",
)  # fmt: skip
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


@dataclass
class HostSettings:
    """Variables for each command of a build, and the files that they name."""

    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def add_file(self, name: str, content: bytes) -> str:
        """Add a file, and return its path in the container."""
        self.files[f"{HOST_DIR}/{name}"] = content
        return f"{HOST_DIR}/{name}"


def host_settings() -> HostSettings:
    settings = HostSettings(env=proxy_variables())
    pip = _pip_options()
    apt = []
    if bundle := _ca_bundle(pip.pop("cert", None)):
        path = settings.add_file("ca.pem", bundle)
        settings.env |= dict.fromkeys((*_BUNDLE_VARIABLES, "PIP_CERT", "GIT_SSL_CAINFO"), path)
        apt.append(f'Acquire::https::CaInfo "{path}";')
    if client_cert := pip.pop("client-cert", None):
        pip["client-cert"] = settings.add_file("client.pem", _read(client_cert))
    if logins := apt_logins(debian_sources()):
        apt.append(f'Dir::Etc::netrc "{settings.add_file("auth.conf", logins.encode())}";')
    if apt:
        settings.env["APT_CONFIG"] = settings.add_file("apt.conf", "\n".join(apt).encode())
    settings.env |= {_pip_variable(option): value for option, value in pip.items()}
    return settings


def proxy_variables() -> dict[str, str]:
    """The proxy variables in upper and lower case, since apt reads only the latter."""
    values = {name: os.getenv(name) or os.getenv(name.upper()) for name in _PROXIES}
    return {key: value for name, value in values.items() if value for key in (name, name.upper())}


def _pip_options() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files(), encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        where = getattr(error, "source", "pip.conf")
        raise BuildError(f"pip's configuration cannot be read; correct {where}.") from None
    configured = {
        name.replace("_", "-"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for name, value in parser.items(section)
    }
    options = {
        name: os.getenv(_pip_variable(name)) or configured.get(name, "") for name in _PIP_OPTIONS
    }
    for name in ("index-url", "extra-index-url", "find-links"):
        # The container cannot see the host's folders.
        options[name] = " ".join(url for url in options[name].split() if url.startswith("http"))
    return {name: value for name, value in options.items() if value}


def _pip_files() -> list[Path]:
    """In pip's own order: a later file overrides an earlier one."""
    chosen = os.getenv("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    home = Path(os.getenv("HOME") or os.path.expanduser("~"))
    folders = [
        Path("/etc/xdg/pip"),
        Path("/etc"),
        home / ".pip",
        home / "Library/Application Support/pip",
        Path(os.getenv("XDG_CONFIG_HOME") or home / ".config", "pip"),
        Path(sys.prefix),
    ]
    return [folder / "pip.conf" for folder in folders] + ([Path(chosen)] if chosen else [])


def _pip_variable(option: str) -> str:
    return f"PIP_{option.upper().replace('-', '_')}"


def _ca_bundle(pip_cert: str | None) -> bytes:
    """Every CA that the host trusts, since apt's mirror and pip's index may need different ones."""
    named = [pip_cert, *(os.getenv(name) for name in _BUNDLE_VARIABLES), *_SYSTEM_BUNDLES]
    paths = dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for path in named if path)
    return b"\n".join(_read(path) for path in paths if os.path.isfile(path))


def _read(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise BuildError(
            f"The certificate file {path} cannot be read ({error.strerror}); "
            "correct the variable or the pip setting that names it."
        ) from None
