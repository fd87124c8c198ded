"""What redis-py's errors mean to a user, and which of them are worth waiting out."""

import ssl

from redis import exceptions

from sandpool.errors import QueueFull, RedisUnavailable, SandpoolError
from sandpool.store.address import without_secrets

_PASSING = ("BUSY", "MASTERDOWN", "MISCONF", "TRYAGAIN")


def may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return False
    if isinstance(error, exceptions.ResponseError):
        return isinstance(error, exceptions.ReadOnlyError) or str(error).startswith(_PASSING)
    return True


def translate(error: Exception, url: str, *, configured: bool) -> SandpoolError:
    where = without_secrets(url)
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error):
        return QueueFull(
            "Redis is out of memory and takes no new job; try again when the workers have "
            "caught up, raise its maxmemory, or lower SANDPOOL_RESULT_TTL_S.",
            retry_after_s=5,
        )
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return RedisUnavailable(
            f"Redis at {where} refused the login; put the right password in "
            "SANDPOOL_REDIS_URL, as in redis://:PASSWORD@host:6379/0."
        )
    detail = str(error).rstrip(".")[:200]
    if isinstance(error, exceptions.ResponseError):
        return RedisUnavailable(f"Redis at {where} refused a command ({detail}); see its log.")
    if not configured:
        return RedisUnavailable(
            "No sandpool is running for this user; start `sandpool up`, set "
            "SANDPOOL_REDIS_URL, or use `Client.local()`."
        )
    cause = error.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return RedisUnavailable(
            f"Redis at {where} cannot be verified ({cause.verify_message.rstrip('.')}); in "
            "SANDPOOL_REDIS_URL, use a host that its certificate names, and give its authority "
            "as ?ssl_ca_certs=PATH."
        )
    # Under TLS 1.3, a server that wants a certificate may say so only by hanging up.
    closed = cause is None and type(error) is exceptions.ConnectionError
    if closed or isinstance(cause, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        remedy = (
            "if it wants a client's certificate, add ssl_certfile=PATH&ssl_keyfile=PATH to"
            if url.startswith("rediss:")
            else "if it speaks TLS, put rediss:// in"
        )
        return RedisUnavailable(
            f"Redis does not answer at {where} ({detail}); see its log, or {remedy} "
            "SANDPOOL_REDIS_URL."
        )
    return RedisUnavailable(
        f"Redis does not answer at {where} ({detail}); start it, or correct SANDPOOL_REDIS_URL."
    )
