"""The client of a library call that was given none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sandpool import Client, RedisUnavailable


@contextmanager
def given_or_found(given: Client | None) -> Iterator[Client]:
    """`given`, which stays open. Else SANDPOOL_REDIS_URL, `sandpool up`, or a stack of our own."""
    if given is not None:
        yield given
        return
    with Client() as client:
        if os.environ.get("SANDPOOL_REDIS_URL") or _answers(client):
            yield client
            return
    with Client.local() as client:
        yield client


def _answers(client: Client) -> bool:
    try:
        client.status()
    except RedisUnavailable:
        return False
    return True
