"""Signing a person in: the authorisation code flow, with PKCE."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct
from yarl import URL

from emcp_bus.config.credentials import read_secret
from emcp_bus.config.issuers import Issuer
from emcp_bus.config.operators import Operators
from emcp_bus.errors import BusError
from emcp_bus.wire.oauth import basic_authorization
from emcp_bus.wire.oauth_http import OAuthError, ask, discover, endpoint

_DISCOVERY_SECONDS = 10


class Attempt(Struct, frozen=True):
    """What the browser must keep, sealed, until it comes back."""

    state: str
    verifier: str
    redirect_uri: str


class CodeFlow:
    def __init__(self, issuer: Issuer, operators: Operators) -> None:
        self._issuer = issuer
        self._client_id = operators.clients[0]
        self._settings = operators.sign_in

    async def begin(self, redirect_uri: str) -> tuple[str, Attempt]:
        """Where to send the browser."""
        from authlib.oauth2.rfc7636 import create_s256_code_challenge  # Slow to load.

        attempt = Attempt(secrets.token_urlsafe(24), secrets.token_urlsafe(48), redirect_uri)
        query = self._settings.parameters | {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(self._settings.scopes),
            "state": attempt.state,
            "code_challenge": create_s256_code_challenge(attempt.verifier),
            "code_challenge_method": "S256",
        }
        return str(URL(await self._endpoint("authorization_endpoint")).update_query(query)), attempt

    async def finish(self, attempt: Attempt, answer: Mapping[str, str]) -> str:
        """The access token, which has yet to be verified."""
        if not secrets.compare_digest(answer.get("state", "").encode(), attempt.state.encode()):
            raise BusError("This sign-in was not the last one begun in this browser.")
        if answer.get("iss", self._issuer.issuer) != self._issuer.issuer:
            raise BusError("The answer came from another issuer than the one that was asked.")
        if "code" not in answer:
            raise BusError(f"The identity provider refused: {_cause(answer)}.")
        form = {
            "grant_type": "authorization_code",
            "code": answer["code"],
            "redirect_uri": attempt.redirect_uri,
            "code_verifier": attempt.verifier,
        }
        if not (credential := self._credential()):  # A client must name itself in one way only.
            form["client_id"] = self._client_id
        url = await self._endpoint("token_endpoint")
        reply = await ask(url, form=form, headers=credential, ca_file=self._issuer.ca_file)
        token = reply.body.get("access_token")
        if reply.status != 200 or not isinstance(token, str):
            raise OAuthError(f"The identity provider gave no token: {_cause(reply.body)}.")
        return token

    async def _endpoint(self, name: str) -> str:
        period = time.monotonic() // _DISCOVERY_SECONDS
        discovery = _discovery(self._issuer.issuer or "", self._issuer.ca_file, period)
        metadata = await asyncio.shield(discovery)
        return endpoint(metadata, name, allow_plain_http=self._issuer.allow_plain_http)

    def _credential(self) -> dict[str, str]:
        if (variable := self._settings.client_secret_env_var) is None:
            return {}
        return basic_authorization(self._client_id, read_secret(variable, None))


@lru_cache(maxsize=1)
def _discovery(issuer: str, ca_file: str | None, period: float) -> asyncio.Task[dict[str, Any]]:
    """One in each period, failed or not, since any stranger can begin a sign-in."""
    return asyncio.create_task(discover(issuer, ca_file))


def _cause(answer: Mapping[str, object]) -> str:
    return str(answer.get("error_description") or answer.get("error") or "no cause given")[:200]
