"""The embedded issuer's HTTP routes: metadata, keys and the client credentials grant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from authlib.oauth2 import rfc6749
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from emcp_bus.identity.caller import Caller
from emcp_bus.identity.dpop import read_proof
from emcp_bus.identity.embedded import EmbeddedIssuer, default_lifetime
from emcp_bus.identity.errors import InvalidProof
from emcp_bus.identity.metadata import origin_of
from emcp_bus.identity.signatures import ALGORITHMS
from emcp_bus.wire.oauth_http import SERVER_METADATA_PATH

TOKEN_PATH = "/oauth/token"
_KEYS_PATH = "/oauth/jwks"
_AUTHORIZE_PATH = "/oauth/authorize"
PATHS = frozenset({SERVER_METADATA_PATH, TOKEN_PATH, _KEYS_PATH, _AUTHORIZE_PATH})

_AUTH_METHODS = ["client_secret_basic", "client_secret_post"]
_MAX_FORM = 16 * 1024
_NO_SIGN_IN = (
    "The embedded issuer signs in no people. Use a token from `emcp token`, "
    "or connect through `emcp connect`.\n"
)


def issuer_app(issuer: EmbeddedIssuer, public_url: str) -> Starlette:
    """Serves `PATHS`, at the origin of `public_url`.

    The `state` of a request's scope holds `profile_of`, which gives a caller's profile now.
    """
    origin = origin_of(public_url)
    server = _Server(issuer, origin + TOKEN_PATH)

    async def token(request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_FORM:
                return JSONResponse({"error": "invalid_request"}, 413)
        form = dict(parse_qsl(body.decode(errors="replace")))
        response: Response = server.create_token_response(_TokenRequest(request, form))
        return response

    routes = [
        Route(TOKEN_PATH, token, methods=["POST"]),
        Route(SERVER_METADATA_PATH, JSONResponse(_metadata(origin)), methods=["GET"]),
        Route(_KEYS_PATH, JSONResponse(issuer.key_set()), methods=["GET"]),
        Route(_AUTHORIZE_PATH, PlainTextResponse(_NO_SIGN_IN, 400), methods=["GET"]),
    ]
    return Starlette(routes=routes)


def _metadata(origin: str) -> dict[str, Any]:
    return {
        "issuer": origin,
        "token_endpoint": origin + TOKEN_PATH,
        "jwks_uri": origin + _KEYS_PATH,
        # RFC 8414 lets this be left out, but the official clients insist on it.
        "authorization_endpoint": origin + _AUTHORIZE_PATH,
        "response_types_supported": [],
        "grant_types_supported": ["client_credentials"],
        "token_endpoint_auth_methods_supported": _AUTH_METHODS,
        "dpop_signing_alg_values_supported": ALGORITHMS,
    }


class _TokenRequest(rfc6749.OAuth2Request):
    def __init__(self, request: Request, form: dict[str, str]) -> None:
        # Authlib wants HTTPS in the URI, which it does not use; this issuer is never in production.
        super().__init__("POST", f"https://localhost{TOKEN_PATH}", headers=request.headers)
        self.profile_of = request.state.profile_of
        self.payload = BasicOAuth2Payload(form)

    @property
    def form(self) -> Any:
        return self.payload.data


@dataclass
class _Client(rfc6749.ClientMixin):
    client_id: str
    issuer: EmbeddedIssuer

    def check_client_secret(self, client_secret: str) -> bool:
        return self.issuer.accepts_secret(self.client_id, client_secret)

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method in _AUTH_METHODS

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope: Any) -> str:
        return " ".join(self.issuer.settings.required_scopes)


class _Grant(rfc6749.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = _AUTH_METHODS


class _Server(rfc6749.AuthorizationServer):
    def __init__(self, issuer: EmbeddedIssuer, token_url: str) -> None:
        super().__init__()
        self._issuer = issuer
        self._token_url = token_url
        self.register_grant(_Grant)
        self.register_token_generator("default", self._token)

    def query_client(self, client_id: str) -> _Client:
        return _Client(client_id, self._issuer)

    def create_oauth2_request(self, request: Any) -> Any:
        return request

    def handle_response(self, status: Any, body: Any, headers: Any) -> Response:
        return JSONResponse(body, status, dict(headers))

    def save_token(self, token: Any, request: Any) -> None:
        """A JWT needs no record."""

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Nothing listens."""

    def _token(self, client: _Client, request: Any = None, **_: Any) -> dict[str, Any]:
        binding = self._binding(request.headers.get("DPoP"))
        caller = Caller(self._issuer.settings.name, client.client_id, client.client_id)
        lifetime = int(default_lifetime(request.profile_of(caller)))
        return {
            "access_token": self._issuer.mint(client.client_id, lifetime=lifetime, claims=binding),
            "token_type": "DPoP" if binding else "Bearer",
            "expires_in": lifetime,
        }

    def _binding(self, proof: str | None) -> Mapping[str, Any]:
        if proof is None:
            return {}
        try:
            return {"cnf": {"jkt": read_proof(proof.encode(), "POST", self._token_url).thumbprint}}
        except InvalidProof as error:
            raise rfc6749.OAuth2Error(error.message, error=error.code) from None
