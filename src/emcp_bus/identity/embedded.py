"""The issuer that a dev or ci bus carries with it."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric import ec
from joserfc import jwt
from joserfc.jwk import ECKey

from emcp_bus.config.bus import Bus
from emcp_bus.config.issuers import EMBEDDED_AUDIENCE, Issuer
from emcp_bus.config.profiles import Profile
from emcp_bus.errors import BusError
from emcp_bus.identity.claims import as_tuple

if TYPE_CHECKING:
    from emcp_bus.store.keyring import Keyring

# Neither names a port, so a token outlives a restart on another one.
ISSUER = "urn:emcp:embedded-issuer"
AUDIENCE = EMBEDDED_AUDIENCE
LIFETIME = 3600


def settings_of(bus: Bus) -> Issuer | None:
    return next((issuer for issuer in bus.issuers if issuer.builtin), None)


def require_enabled(bus: Bus) -> Issuer:
    settings = settings_of(bus)
    if settings is None:
        raise BusError(
            "this bus has no embedded issuer",
            "Get tokens from your identity provider, or in dev or ci add "
            "{name: local, builtin: true} to the issuers in bus.yaml.",
        )
    if bus.environment == "production":
        raise BusError(
            "the embedded issuer is refused in production",
            "Name your identity provider under issuers, or set environment: dev.",
        )
    return settings


def audiences(settings: Issuer) -> tuple[str, ...]:
    return as_tuple(settings.audience) or (AUDIENCE,)


def default_lifetime(profile: Profile | None) -> float:
    """An hour, or as much of it as the client's profile accepts."""
    return min(LIFETIME, profile.max_token_lifetime) if profile else LIFETIME


def signing_key(keyring: "Keyring") -> ECKey:
    """The same in every process that shares the bus's secret key."""
    # 248 bits, plus one, is always a valid scalar of this curve.
    scalar = int.from_bytes(keyring.derive("embedded-issuer")[:31]) + 1
    key = ECKey.import_key(ec.derive_private_key(scalar, ec.SECP256R1()), {"use": "sig"})
    key.ensure_kid()
    return key


class EmbeddedIssuer:
    def __init__(self, bus: Bus, keyring: "Keyring", state_dir: Path) -> None:
        self.settings = require_enabled(bus)
        self._keyring = keyring
        self._key = signing_key(keyring)
        self._secrets = state_dir / "client-secrets"

    def mint(
        self,
        client_id: str,
        subject: str | None = None,
        groups: Iterable[str] = (),
        lifetime: float = LIFETIME,
        claims: Mapping[str, Any] | None = None,
    ) -> str:
        """An RFC 9068 access token. `claims` adds to the usual ones, or replaces them."""
        now, settings = int(time.time()), self.settings
        payload: dict[str, Any] = {
            "iss": ISSUER,
            "aud": audiences(settings)[0],
            "iat": now,
            "exp": now + int(lifetime),
            "jti": secrets.token_hex(16),
            settings.client_claim or "client_id": client_id,
            settings.subject_claim: subject or client_id,
        }
        if groups := list(groups):
            payload[next(iter(as_tuple(settings.groups_claim)), "groups")] = groups
        if settings.required_scopes:
            payload[settings.scope_claim or "scope"] = " ".join(settings.required_scopes)
        header = {"typ": "at+jwt", "alg": "ES256", "kid": self._key.kid}
        return jwt.encode(header, payload | dict(claims or {}), self._key)

    def key_set(self) -> dict[str, Any]:
        return {"keys": [self._key.as_dict(private=False)]}

    def issue_secret(self, client_id: str) -> str:
        """A new secret, which replaces the client's last one. Only a keyed hash of it is kept."""
        secret = secrets.token_hex(32)
        self._secrets.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._secrets / f".{secrets.token_hex(8)}"
        draft.write_bytes(self._hash(client_id, secret))
        draft.replace(self._secret_file(client_id))
        return secret

    def accepts_secret(self, client_id: str, secret: str) -> bool:
        try:
            kept = self._secret_file(client_id).read_bytes()
        except FileNotFoundError:
            return False
        return hmac.compare_digest(kept, self._hash(client_id, secret))

    def _secret_file(self, client_id: str) -> Path:
        return self._secrets / hashlib.sha256(client_id.encode()).hexdigest()

    def _hash(self, client_id: str, secret: str) -> bytes:
        # The secret is 256 random bits, so a slow hash would add nothing.
        return self._keyring.digest("client-secret", f"{client_id}\0{secret}".encode()).encode()
