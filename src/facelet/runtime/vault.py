"""Encryption for a gallery's records."""

import hashlib
import hmac
import secrets

from facelet.runtime.errors import FaceletError

_NONCE = 12


class Vault:
    """Stores records as they are."""

    def slot(self, name: str) -> bytes:
        """What a person's record is filed under."""
        return name.encode()

    def seal(self, record: bytes, slot: bytes) -> bytes:
        return record

    def open(self, sealed: bytes, slot: bytes) -> bytes:
        return sealed


class LockedVault(Vault):
    """AES-256-GCM, with keys from scrypt. Names are hidden too, and a record opens only in its own slot."""

    def __init__(self, key: str, salt: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        keys = hashlib.scrypt(key.encode(), salt=salt, n=2**15, r=8, p=1, maxmem=2**26)
        self._cipher = AESGCM(keys[:32])
        self._naming = keys[32:]

    def slot(self, name: str) -> bytes:
        return hmac.digest(self._naming, name.encode(), "sha256")

    def seal(self, record: bytes, slot: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE)
        return nonce + self._cipher.encrypt(nonce, record, slot)

    def open(self, sealed: bytes, slot: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], slot)
        except (InvalidTag, ValueError):
            raise FaceletError("the gallery's key is wrong, or the gallery has been tampered with") from None
