"""The secrets that sign an owner's webhooks. A typed wrapper of lua/webhook_secrets.lua."""

from sandpool.settings import Settings
from sandpool.store import fleet
from sandpool.store.commands import Operation, call


def own(owner: str) -> Operation[str | None]:
    """The owner's secret. None if the owner is not named."""
    secret, _, _ = yield from call("owner_secrets", owner=owner, initial=fleet.new_secret())
    return secret.decode() if secret else None


def rotate(owner: str, overlap_s: float) -> Operation[str | None]:
    """Give the owner a new secret, and return it. None if the owner is not named."""
    secret, overlap_ms = fleet.new_secret(), round(overlap_s * 1000)
    named = yield from call("rotate_secret", owner=owner, secret=secret, overlap_ms=overlap_ms)
    return secret if named else None


def signing(settings: Settings, owner: str) -> Operation[list[str]]:
    """Every secret that signs this owner's webhooks now, the current one first."""
    secret = previous = shared = None
    if owner:
        reply = yield from call("owner_secrets", owner=owner, initial=fleet.new_secret())
        secret, previous, shared = reply
    secrets = [each.decode() for each in (secret, previous) if each]
    if shared or not secret:
        secrets.append((yield from fleet.webhook_secret(settings)))
    return secrets
