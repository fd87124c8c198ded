"""API keys and webhook secrets."""

from sandpool.errors import ConfigError, NotFound
from sandpool.models.key import (
    MAX_OVERLAP_S,
    AdoptedKey,
    ApiKey,
    KeyChanges,
    KeyOptions,
    NewKey,
    digest_of,
    id_of,
    new_key,
)
from sandpool.store import finding, fleet, keys, webhook_secrets
from sandpool.store.commands import Operation
from sandpool.transport.redis.context import RedisContext


class KeyVerbs(RedisContext):
    def create_key(self, owner: str, options: KeyOptions) -> Operation[NewKey]:
        self.require_unscoped("create keys")
        key = new_key()
        digest = digest_of(key)
        if not (yield from keys.create(digest, owner, options)):
            raise ConfigError("The key's expiry has passed already; give a time in the future.")
        return NewKey(**dict((yield from self._key(id_of(digest)))), key=key)

    def adopt_key(self, owner: str, key: str, options: KeyOptions) -> Operation[AdoptedKey]:
        self.require_unscoped("adopt keys")
        digest = digest_of(key)
        verdict = yield from keys.adopt(digest, owner, options.label)
        if verdict != "adopted":
            cause = "belongs to another owner" if verdict == "taken" else "has been revoked"
            raise ConfigError(f"Key {id_of(digest)} {cause}; see `sandpool keys list`.")
        yield from finding.sweep()
        moved = yield from keys.move_records(digest)
        return AdoptedKey.model_validate(dict((yield from self._key(id_of(digest)))) | moved)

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
        if not (isinstance(overlap_s, int | float) and 0 <= overlap_s <= MAX_OVERLAP_S):
            raise ConfigError(f"overlap_s must be from 0 to {MAX_OVERLAP_S}, which is 30 days.")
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
