"""SANDPOOL_REDIS_REPLICAS: holds back a reply until enough replicas have the data behind it.

Waiting after writes alone would not do. Others can read a result before its writer's WAIT has
returned, and a repeated write finds its work done and writes nothing. WAIT covers only what its
own connection wrote. So each command, read or write, is followed on the same connection by a
PUBLISH and then WAIT. Redis replicates in order, so a replica that has that message also has
everything that the command wrote or saw. PUBLISH is replicated like a write, but stores nothing,
and a full Redis allows it.
"""

from dataclasses import dataclass
from typing import Any

from sandpool.store.commands import Command, ReadStream, ScriptCall
from sandpool.store.connection.errors import TooFewReplicas

_WAIT_MS = 2000
"""Well below the socket's timeout."""

_UNCONFIRMED = frozenset(
    {
        # Heartbeats must not be delayed, or a slow replica would cost jobs their leases.
        *("beat", "leave", "renew", "reap", "sync_sessions", "end_sessions_of", "check_primary"),
        # What a failover loses of these is done again, or comes with the result.
        *("put_back", "decline", "output", "call_output", "forget_blobs", "withdraw"),
        *("is_awaited", "blame_sessions", "count_request", "busy_owners"),
        # These say nothing of any job, and let a worker start before the replicas have.
        *("publish", "published", "replicas", "constant", "blob_marker"),
        *("workers", "worker_names"),
        # A server must learn of a revoked key even while replicas are missing.
        "key_changes",
    }
)
"""Every other operation is confirmed."""


def needs_confirmation(command: Command) -> bool:
    if isinstance(command, ScriptCall):
        return command.operation not in _UNCONFIRMED
    return isinstance(command, ReadStream)


@dataclass(frozen=True, slots=True)
class Confirmation:
    """The PUBLISH and WAIT that follow a command in its pipeline."""

    channel: str
    replicas: int

    def add_to(self, pipeline: Any) -> None:
        pipeline.publish(self.channel, "")
        pipeline.wait(self.replicas, _WAIT_MS)

    def reply_of(self, replies: list[Any]) -> Any:
        """The command's own reply. Raises the pipeline's first error, or `TooFewReplicas`."""
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        if replies[-1] < self.replicas:
            raise TooFewReplicas(replies[-1], self.replicas)
        return replies[0]
