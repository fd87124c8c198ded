"""Lets every command take the start of an id, as git does."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from sandpool.client.sync import Client
from sandpool.errors import InvalidJob, NotFound

_SHORTEST = 4
_UUID_CHARS = 36
_MOST_NAMED = 5


def completed(given: str, ids: Iterable[str], kind: str) -> str:
    """The one id that begins with `given`. If none does, `given`, for the caller to refuse."""
    if len(given) < _SHORTEST:
        raise NotFound(
            f"There is no {kind} {given!r}; check the id, and give at least {_SHORTEST} characters."
        )
    matches = [each for each in ids if each.startswith(given)]
    if len(matches) > 1:
        named = ", ".join(matches[:_MOST_NAMED]) + ", ..." * (len(matches) > _MOST_NAMED)
        raise InvalidJob(
            f"More than one {kind} begins with {given} ({named}); give more of its id."
        )
    return matches[0] if matches else given


def stored_id(client: Client, given: str, kind: Literal["job", "batch"] = "job") -> str:
    """The id of the job or batch that `given` is, or begins."""
    if len(given) >= _UUID_CHARS:
        return given
    return completed(given, client._run(client._transport.ids_with_prefix(kind, given)), kind)


def known_jobs(client: Client, given: list[str]) -> tuple[list[str], list[str]]:
    """The ids of those jobs that exist, each once, and the words that name no job."""
    known: dict[str, str] = {}
    for word in given:
        with suppress(NotFound):
            handle = client.job(stored_id(client, word))
            handle.status()
            known[word] = handle.id
    return list(dict.fromkeys(known.values())), [word for word in given if word not in known]
