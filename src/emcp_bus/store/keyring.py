"""The secret key: keyed hashes, sealed values, and their rotation."""

import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from emcp_bus.errors import BusError

KEY_VARIABLE = "EMCP_SECRET_KEY"
PREVIOUS_KEYS_VARIABLE = "EMCP_PREVIOUS_SECRET_KEYS"
MIN_KEY_LENGTH = 32
_MAKE_ONE = "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(32))'"
_NONCE_SIZE = 12


class SealError(BusError):
    """A sealed value was changed, or belongs to another key, purpose or context."""


class Key:
    """One secret, from which each purpose gets a key of its own."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._hashes: dict[str, hashlib.blake2b] = {}
        self.id = self.derive("key id")[:6].hex()

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def mac(self, purpose: str, data: bytes) -> bytes:
        if purpose not in self._hashes:
            self._hashes[purpose] = hashlib.blake2b(key=self.derive(purpose), digest_size=32)
        keyed = self._hashes[purpose].copy()
        keyed.update(data)
        return keyed.digest()

    def digest(self, purpose: str, data: bytes) -> str:
        return self.mac(purpose, data).hex()


class Keyring:
    """New values use the current key; values made under a previous key still open."""

    def __init__(self, secret: str, previous: Sequence[str] = ()) -> None:
        self.keys = {key.id: key for key in map(Key, (secret, *previous))}
        self.current = next(iter(self.keys.values()))

    def derive(self, purpose: str) -> bytes:
        return self.current.derive(purpose)

    def digest(self, purpose: str, data: bytes) -> str:
        return self.current.digest(purpose, data)

    def digests(self, purpose: str, data: bytes) -> list[str]:
        """Under every key, the current one first, to find what was stored before a rotation."""
        return [key.mac(purpose, data).hex() for key in self.keys.values()]

    def seal(self, purpose: str, data: bytes, bound_to: bytes = b"") -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + _cipher(self.current, purpose).encrypt(nonce, data, bound_to)

    def unseal(self, purpose: str, sealed: bytes, bound_to: bytes = b"") -> bytes:
        nonce, body = sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:]
        for key in self.keys.values():
            with suppress(InvalidTag, ValueError):
                return _cipher(key, purpose).decrypt(nonce, body, bound_to)
        raise SealError(f"The sealed {purpose} does not open under any key of this bus.")


@lru_cache(maxsize=64)
def _cipher(key: Key, purpose: str) -> AESGCMSIV:
    # GCM-SIV, because a busy bus seals more values than random GCM nonces safely allow.
    return AESGCMSIV(key.derive(f"seal {purpose}"))


def load_keyring(state_dir: Path, *, may_generate: bool) -> Keyring:
    """The keys named by the environment, and the generated one if there is one."""
    secret = os.environ.get(KEY_VARIABLE, "").strip()
    listed = os.environ.get(PREVIOUS_KEYS_VARIABLE, "").split(",")
    # A "lost:" entry only names a key, and is no secret.
    previous = [key for key in map(str.strip, listed) if key and not key.startswith("lost:")]
    key_file = state_dir / "secret.key"
    if not secret and not may_generate:
        raise BusError(f"A PostgreSQL store needs {KEY_VARIABLE}, on every machine.", _MAKE_ONE)
    if not secret:
        _generate(key_file)
        secret = key_file.read_text().strip()
    elif key_file.exists():
        previous.append(key_file.read_text().strip())
    if min(map(len, (secret, *previous))) < MIN_KEY_LENGTH:
        raise BusError(
            f"Each key in {KEY_VARIABLE} and {PREVIOUS_KEYS_VARIABLE} must be at least"
            f" {MIN_KEY_LENGTH} characters long.",
            _MAKE_ONE,
        )
    if "," in secret:
        raise BusError(
            f"{KEY_VARIABLE} may hold no comma, which separates rotated keys.", _MAKE_ONE
        )
    return Keyring(secret, previous)


def _generate(key_file: Path) -> None:
    if key_file.exists():
        return
    # Linking a finished file means that processes starting together all read the same key.
    with tempfile.NamedTemporaryFile("w", dir=key_file.parent) as draft:
        draft.write(secrets.token_urlsafe(32))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, key_file)
