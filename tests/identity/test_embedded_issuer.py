import httpx2
import jwt
import pytest
from typer.testing import CliRunner

from emcp_bus.cli import app
from emcp_bus.cli.connect import _local_mint
from emcp_bus.config.bus import Bus
from emcp_bus.errors import BusError
from emcp_bus.identity.authenticator import Authenticator
from emcp_bus.identity.embedded import AUDIENCE, EmbeddedIssuer
from emcp_bus.identity.embedded_app import issuer_app
from emcp_bus.identity.errors import InvalidProof, Unauthenticated
from emcp_bus.identity.metadata import ProtectedResource
from emcp_bus.store.keyring import Keyring
from emcp_bus.wire.dpop import ProofKey
from tests.support.idp import claims_of

BUS = Bus(environment="dev", issuers=[{"name": "local", "builtin": True}])
KEYRING = Keyring("k" * 32)
ORIGIN = "http://bus.test:8000"
GRANT = {"grant_type": "client_credentials"}


@pytest.fixture
def issuer(tmp_path):
    return EmbeddedIssuer(BUS, KEYRING, tmp_path)


@pytest.fixture
async def http(issuer):
    routes, state = issuer_app(issuer, f"{ORIGIN}/mcp"), {"profile_of": lambda caller: None}
    transport = httpx2.ASGITransport(lambda scope, *io: routes(scope | {"state": state}, *io))
    async with httpx2.AsyncClient(transport=transport, base_url=ORIGIN) as client:
        yield client


async def test_its_tokens_verify_only_where_the_secret_key_is_the_same(issuer):
    token = issuer.mint("agent", "person", ["sales"]).encode()
    caller = await Authenticator(BUS, Keyring("k" * 32)).verify(token)
    assert (caller.key, caller.groups) == (("local", "agent", "person"), {"sales"})
    with pytest.raises(Unauthenticated):
        await Authenticator(BUS, Keyring("x" * 32)).verify(token)


def test_it_is_refused_in_production(tmp_path):
    production = Bus(issuers=BUS.issuers)
    with pytest.raises(BusError, match="production"):
        EmbeddedIssuer(production, KEYRING, tmp_path)
    with pytest.raises(BusError, match="production"):
        Authenticator(production, KEYRING)


async def test_a_secret_buys_a_token_that_the_published_key_verifies(issuer, http):
    secret = issuer.issue_secret("agent")
    metadata = (await http.get("/.well-known/oauth-authorization-server")).json()
    (jwk,) = (await http.get(metadata["jwks_uri"])).json()["keys"]
    assert "d" not in jwk
    in_form = GRANT | {"client_id": "agent", "client_secret": secret}
    for way in ({"data": GRANT, "auth": ("agent", secret)}, {"data": in_form}):
        reply = await http.post(metadata["token_endpoint"], **way)
        claims = jwt.decode(reply.json()["access_token"], jwt.PyJWK(jwk), audience=AUDIENCE)
        assert (claims["client_id"], reply.headers["cache-control"]) == ("agent", "no-store")


async def test_only_the_clients_latest_secret_works_and_none_is_kept(issuer, http, tmp_path):
    old, new, others = (issuer.issue_secret(client) for client in ("agent", "agent", "../other"))
    for pair in (("agent", old), ("agent", others), ("agent", ""), ("nobody", new), None):
        reply = await http.post("/oauth/token", data=GRANT, auth=pair)
        assert (reply.status_code, reply.json()["error"]) == (401, "invalid_client")
    kept = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(kept) == 2
    assert new not in "".join(kept)


@pytest.mark.parametrize("body", [b"grant_type=password", b"", b"\xff=%ff&&", b"a" * 20_000])
async def test_other_requests_get_no_token(issuer, http, body):
    pair = "agent", issuer.issue_secret("agent")
    reply = await http.post("/oauth/token", content=body, auth=pair)
    assert reply.status_code in (400, 413)


async def test_a_token_is_bound_to_the_key_of_a_good_proof(issuer, http):
    key, pair = ProofKey(), ("agent", issuer.issue_secret("agent"))
    good, bad = [
        await http.post("/oauth/token", data=GRANT, auth=pair, headers={"DPoP": proof})
        for proof in (key.proof("POST", f"{ORIGIN}/oauth/token"), key.proof("POST", ORIGIN))
    ]
    assert good.json()["token_type"] == "DPoP"
    assert claims_of(good.json()["access_token"])["cnf"] == {"jkt": key.thumbprint}
    assert (bad.status_code, bad.json()["error"]) == (400, "invalid_dpop_proof")


def test_the_metadata_and_the_challenge_lead_to_the_issuers():
    corp = {"name": "corp", "issuer": "https://id.example.com", "audience": "a", "scopes": ["mcp"]}
    resource = ProtectedResource(Bus(issuers=[corp, *BUS.issuers]), "https://bus.test/mcp")
    assert resource.document["resource"] == "https://bus.test/mcp"
    assert resource.document["authorization_servers"] == [corp["issuer"], "https://bus.test"]
    where = "https://bus.test/.well-known/oauth-protected-resource/mcp"
    assert resource.challenge() == f'Bearer resource_metadata="{where}", scope="mcp"'
    assert 'error_description="ab"' in resource.challenge(Unauthenticated('a"\r\nb'))
    assert resource.challenge(InvalidProof("no")).startswith('DPoP error="invalid_dpop_proof"')


def test_the_token_command(tmp_path):
    def emcp(*arguments):
        return CliRunner().invoke(app, [*arguments, "-c", str(tmp_path)])

    CliRunner().invoke(app, ["init", str(tmp_path)])
    options = ("--subject", "person", "--group", "a", "--group", "b", "--lifetime", "5m")
    claims = claims_of(emcp("token", "my-agent", *options).stdout)
    assert (claims["sub"], claims["groups"]) == ("person", ["a", "b"])
    assert claims["exp"] - claims["iat"] == 300
    mistyped = emcp("token", "my-agnt")
    assert (mistyped.exit_code, mistyped.stdout) == (1, "")
    assert "Did you mean my-agent?" in mistyped.stderr
    assert emcp("token", "my-agent", "--lifetime", "soon").exit_code == 2


def starter_with(folder, credential_policy):
    CliRunner().invoke(app, ["init", str(folder)])
    with (folder / "profiles/starter.yaml").open("a") as profile:
        profile.write(f"credential_policy: {credential_policy}\n")
    return lambda *more: CliRunner().invoke(app, ["token", "my-agent", "-c", str(folder), *more])


def test_by_default_a_token_lives_no_longer_than_its_profile_accepts(tmp_path):
    printed = starter_with(tmp_path, "{max_token_lifetime: 15m}")()
    for token in (printed.stdout, _local_mint(tmp_path, "my-agent")({}).value):
        claims = claims_of(token)
        assert claims["exp"] - claims["iat"] == 900
    assert printed.stderr == ""


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ("{max_token_lifetime: 15m}", "max_token_lifetime of 15m"),
        ("{sender_constrained: true}", "bound to a key with DPoP; use `emcp connect --dpop`"),
    ],
)
def test_a_token_that_will_be_refused_comes_with_a_note(tmp_path, policy, reason):
    printed = starter_with(tmp_path, policy)("--lifetime", "16m")
    assert claims_of(printed.stdout)["client_id"] == "my-agent"
    assert "will refuse this token: " in printed.stderr
    assert reason in " ".join(printed.stderr.split())
