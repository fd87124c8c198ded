"""Reads a redis+sentinel:// URL, and asks its Sentinels which server is the primary."""

import re
import weakref
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

import redis
from redis import exceptions

from sandpool.errors import ConfigError
from sandpool.store.connection.errors import NoPrimary

_FORM = "redis+sentinel://HOST:PORT[,HOST:PORT]/NAME[/DB]"
_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(?:/(?P<database>[0-9]+))?/?(?:\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?")
_DEFAULT_PORT = 26379
_ANSWER_WITHIN_S = 1


class Sentinels:
    """A thread-safe client for the Sentinels of one URL. Raises `ConfigError`."""

    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True)) if parts else {}
        if not parts or any("@" in name for name in options):
            raise _wrong(f"its form is {_FORM}, with any password percent-encoded")
        self._name = unquote(parts["name"])
        self._scheme = parts["scheme"]
        self._places = [_place(each) for each in parts["hosts"].split(",")]
        login = {name: options.pop(f"sentinel_{name}", "") for name in ("username", "password")}
        tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
        self._sentinel_query = urlencode(login | tls)
        self._before_host = f"{self._scheme}://{parts['login'] or ''}"
        self._after_port = f"/{parts['database'] or 0}?{urlencode(options)}"
        self._clients: dict[str, redis.Redis] = {}
        weakref.finalize(self, _close_all, self._clients.values())

    def url_at(self, place: str | None = None) -> str:
        """The primary's plain URL, if it is at HOST:PORT. Without one, only its options count."""
        return f"{self._before_host}{place or self._places[0]}{self._after_port}"

    def ask(self) -> str:
        """The primary's plain URL, from the first Sentinel that knows it. Raises `NoPrimary`."""
        places = self._places
        failures: dict[str, Exception | None] = {}
        for index, place in enumerate(places):
            try:
                address = self._ask_one(place)
            except (exceptions.RedisError, OSError) as error:
                failures[place] = error
                continue
            if address:
                if index:  # So that a dead Sentinel costs its timeout only once.
                    self._places = places[index:] + places[:index]
                host, port = address
                return self.url_at(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
            failures[place] = None
        raise NoPrimary(self._explain(failures))

    def rotate(self) -> None:
        """Ask another Sentinel first. One that is cut off from the rest names the old primary."""
        places = self._places
        self._places = places[1:] + places[:1]

    def _ask_one(self, place: str) -> Any:
        if place not in self._clients:
            opened = redis.Redis.from_url(
                f"{self._scheme}://{place}?{self._sentinel_query}",
                socket_timeout=_ANSWER_WITHIN_S,
                socket_connect_timeout=_ANSWER_WITHIN_S,
                max_connections=100_000,
                decode_responses=True,
                protocol=2,
            )
            self._clients.setdefault(place, opened)
        client: Any = self._clients[place]
        return client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)

    def _explain(self, failures: dict[str, Exception | None]) -> str:
        for place, error in failures.items():
            if error is None:
                return (
                    f"The Sentinel at {place} knows no primary named {self._name!r}; in "
                    "SANDPOOL_REDIS_URL, give the name from its `sentinel monitor` line."
                )
            if isinstance(error, exceptions.AuthenticationError):
                return (
                    f"The Sentinel at {place} refused the login; give its own in "
                    "SANDPOOL_REDIS_URL, as ?sentinel_password=PASSWORD and, if it has users, "
                    "&sentinel_username=USER."
                )
            if isinstance(error, exceptions.ResponseError):
                return (
                    f"The server at {place} does not serve as a Sentinel ({str(error)[:80]}); in "
                    f"SANDPOOL_REDIS_URL, list the Sentinels, whose usual port is {_DEFAULT_PORT}."
                )
        detail = str(next(iter(failures.values()))).rstrip(".")[:200]
        return (
            f"No Sentinel answers at {', '.join(sorted(failures))} ({detail}); start one, or "
            "correct SANDPOOL_REDIS_URL."
        )


def _place(text: str) -> str:
    parts = _HOST.fullmatch(text)
    if not parts or not 0 < (port := int(parts["port"] or _DEFAULT_PORT)) < 65536:
        raise _wrong("each Sentinel is HOST:PORT, with commas between; percent-encode a password")
    return f"{parts['host']}:{port}"


def _wrong(problem: str) -> ConfigError:
    return ConfigError(f"SANDPOOL_REDIS_URL is wrong: {problem}.")


def _close_all(clients: Iterable[redis.Redis]) -> None:
    for client in list(clients):
        client.close()
