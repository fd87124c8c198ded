"""The transport that talks to Redis and the blob store directly."""

from sandpool.transport.redis.codec import CodecVerbs
from sandpool.transport.redis.events import EventVerbs
from sandpool.transport.redis.files import FileVerbs
from sandpool.transport.redis.keys import KeyVerbs
from sandpool.transport.redis.owners import OwnerVerbs
from sandpool.transport.redis.sessions import SessionVerbs
from sandpool.transport.redis.status import StatusVerbs
from sandpool.transport.redis.submit import SubmitVerbs
from sandpool.transport.redis.usage import UsageVerbs


class RedisTransport(
    SubmitVerbs,
    EventVerbs,
    StatusVerbs,
    CodecVerbs,
    FileVerbs,
    SessionVerbs,
    OwnerVerbs,
    KeyVerbs,
    UsageVerbs,
):
    """A `Transport` over `sandpool.store`. Each module of this package has one group of verbs."""
