"""API keys and webhook secrets."""

from sandpool.errors import ConfigError, NotFound
from sandpool.models.key import ApiKey, KeyChanges, KeyOptions, NewKey, digest_of, id_of, new_key
from sandpool.store import fleet, keys, webhook_secrets
from sandpool.store.commands import Operation
from sandpool.transport.redis.context import RedisContext

_MAX_OVERLAP_S = 30 * 86400


class KeyVerbs(RedisContext):
    def create_key(self, owner: str, options: KeyOptions) -> Operation[NewKey]:
        self.require_unscoped("create keys")
        key = new_key()
        digest = digest_of(key)
        if not (yield from keys.create(digest, owner, options)):
            raise ConfigError("The key's expiry has passed already; give a time in the future.")
        return NewKey(**dict((yield from self._key(id_of(digest)))), key=key)

    def keys(self, owner: str | None) -> Operation[list[ApiKey]]:
        if self.owner and owner not in (None, self.owner):
            return []
        return (yield from keys.of_owner(owner or self.owner))

    def revoke_key(self, key_id: str) -> Operation[ApiKey]:
        self.require_unscoped("revoke keys")
        yield from keys.revoke(key_id)
        return (yield from self._key(key_id))

    def key_changes(self, cursor: str) -> Operation[KeyChanges]:
        self.require_unscoped("read other owners' keys")
        return keys.changes(cursor)

    def webhook_secret(self, owner: str | None) -> Operation[str]:
        name = self._secret_holder(owner)
        if name and (secret := (yield from webhook_secrets.own(name))):
            return secret
        if owner:
            raise _unnamed(owner)
        return (yield from fleet.webhook_secret(self.settings))

    def rotate_webhook_secret(self, owner: str | None, overlap_s: float) -> Operation[str]:
        if not (name := self._secret_holder(owner)):
            raise ConfigError(
                "Say whose secret to rotate. To change the installation's, give every worker the "
                "same SANDPOOL_WEBHOOK_SECRET."
            )
        if not (isinstance(overlap_s, int | float) and 0 <= overlap_s <= _MAX_OVERLAP_S):
            raise ConfigError(f"overlap_s must be from 0 to {_MAX_OVERLAP_S}, which is 30 days.")
        if secret := (yield from webhook_secrets.rotate(name, overlap_s)):
            return secret
        raise _unnamed(name)

    def _secret_holder(self, owner: str | None) -> str:
        """The owner whose secret is meant, or "" for the installation."""
        if owner not in (None, self.owner):
            self.require_unscoped("reach another owner's webhook secret")
        return owner or self.owner

    def _key(self, key_id: str) -> Operation[ApiKey]:
        if found := (yield from keys.read([key_id])):
            return found[0]
        raise NotFound(f"There is no key {key_id}; `sandpool keys list` shows the ids.")


def _unnamed(owner: str) -> NotFound:
    return NotFound(
        f"{owner} is not a named owner, so the installation's secret signs its webhooks. The "
        "operator can name it with `sandpool owners set`, or `sandpool keys adopt`."
    )
