"""A production bus between real Keycloak, with the shipped realm, and a gated backend."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx2
import jwt
import pytest
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from mcp import Client
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp, RegisteredClient, ServerSettings
from mcp.client.streamable_http import streamable_http_client

from emcp_bus.gate import ExchangedToken, Gate
from emcp_bus.identity.authenticator import Authenticator
from emcp_bus.identity.errors import Unauthenticated
from tests.support import RunningBus, free_port, sdk_backend, serve_asgi, wait_until
from tests.support.desktop import desktop_host
from tests.support.idp import claims_of
from tests.support.sdk_bus import profile, write_lab

NUMBERS = {"a": 1, "b": 2}
AGENT = "finance-payments-agent"
CALLBACK = "http://127.0.0.1:33418/callback"


def gated(keycloak, audience, seen):
    accepts = ExchangedToken(keycloak.issuer, audience, "emcp-gateway")
    gate = Gate(sdk_backend.build().streamable_http_app(stateless_http=True), accepts)

    async def app(scope, receive, send):
        if scope["type"] != "http":
            await gate(scope, receive, send)
            return await accepts.close()
        headers = dict(scope["headers"])
        seen.append(SimpleNamespace(method=headers.get(b"mcp-method"), headers=headers))
        return await gate(scope, receive, send)

    return serve_asgi(app)


def exchanging(keycloak, name, url, **settings):
    client = {"token_url": keycloak.token_url, "client_id": "emcp-gateway"}
    client |= {"client_secret_env_var": "GATEWAY_SECRET", "audience": name, "scope": name}
    usual = {"name": name, "url": f"{url}/mcp", "credential_mode": "token_exchange"}
    return usual | {"token_exchange": client} | settings


@pytest.fixture(scope="module")
def bus(keycloak, tmp_path_factory):
    port, seen = free_port(), []
    issuer = {"name": "corp", "issuer": keycloak.issuer, "audience": "emcp-gateway"}
    settings = {"public_url": f"http://127.0.0.1:{port}/mcp"}
    settings["issuers"] = [issuer | {"scopes": ["emcp"]}]
    tools = {"finance": "add", "sales": {"service": "sales", "tool": "add"}}
    groups = {"sales": ["lab.sales"], "finance": ["lab.finance"]}
    profiles = [profile("Agents"), profile("People", groups=groups)]
    clients = [
        {"client_id": AGENT, "profile": "Agents"},
        {"client_id": "emcp-editor", "profile": "People"},
        {"client_id": "*", "profile": "People"},
    ]
    with gated(keycloak, "finance", seen) as finance, gated(keycloak, "sales", seen) as sales:
        backends = [
            exchanging(keycloak, "finance", finance, act_as="caller", list_as_bus=True),
            exchanging(keycloak, "sales", sales, act_as="bus"),
        ]
        folder = tmp_path_factory.mktemp("bus")
        write_lab(folder, backends, tools, profiles, clients, settings)
        env = {"GATEWAY_SECRET": keycloak.secret("emcp-gateway")}
        with RunningBus(folder, env, port=port) as running:
            running.seen, running.finance_url = seen, f"{finance}/mcp"
            token = keycloak.token(AGENT)
            wait_until(lambda: len(running.tools(None, token=token)) == 2, "the definitions")
            yield running


@pytest.fixture(scope="module")
def passwords(keycloak):
    return {group: keycloak.add_user(f"in-{group}", group) for group in ("sales", "finance")}


def last_credential(bus):
    call = next(each for each in reversed(bus.seen) if each.method == b"tools/call")
    return call.headers[b"authorization"].decode().removeprefix("Bearer ")


def test_a_backend_gets_an_exchanged_token_and_never_the_callers(bus, keycloak):
    token = keycloak.token(AGENT)
    for backend, in_callers_name in (("finance", True), ("sales", False)):
        assert bus.call(None, f"lab.{backend}", NUMBERS, token=token).data == {"result": 3}
        claims = claims_of(last_credential(bus))
        assert (claims["aud"], claims["azp"]) == (backend, "emcp-gateway")
        assert (claims["sub"] == claims_of(token)["sub"]) == in_callers_name
    assert token not in repr(bus.seen)
    assert token not in bus.emcp("audit", "export").stdout + bus.process.output


def test_each_token_opens_only_its_own_door(bus, keycloak):
    token = keycloak.token(AGENT)
    assert bus.call(None, "lab.sales", NUMBERS, token=token).ok
    for_sales = last_credential(bus)
    assert bus.request(None, "tools/list", token=for_sales).status == 401
    for misplaced in (token, for_sales):
        headers = {"Authorization": f"Bearer {misplaced}"}
        assert bus.http.post(bus.finance_url, headers=headers).status_code == 401


def test_an_agent_cannot_ask_for_a_backends_audience_or_do_without_its_secret(keycloak):
    def status(secret, **form):
        form["grant_type"] = "client_credentials"
        return keycloak.http.post(keycloak.token_url, data=form, auth=(AGENT, secret)).status_code

    secret = keycloak.secret(AGENT)
    assert status(secret) == 200
    assert status(secret, scope="finance") == status(secret, scope="emcp-admin") == 400
    assert status("") == 401


def test_no_call_fails_while_the_signing_key_is_rotated(bus, keycloak):
    secret, old = keycloak.secret(AGENT), keycloak.token(AGENT)

    def calls_until_a_new_key_has_served():
        verdicts, key_ids, turns = set(), [], count()

        def call():
            token = keycloak.token(AGENT, secret) if next(turns) % 2 else old
            verdicts.add(bus.call(None, "lab.finance", NUMBERS, token=token).verdict)
            key_ids.append(jwt.get_unverified_header(token)["kid"])
            return len(key_ids) - key_ids.count(key_ids[0]) == 3

        wait_until(call, "three calls under the new key", timeout=120)
        return verdicts

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(calls_until_a_new_key_has_served) for _ in range(2)]
        key = {"name": "next", "providerId": "rsa-generated", "config": {"priority": ["200"]}}
        keycloak.admin(
            "POST", "/components", key | {"providerType": "org.keycloak.keys.KeyProvider"}
        )
        assert [caller.result() for caller in callers] == [{"OK"}] * 2


@asynccontextmanager
async def editor(bus, keycloak, group, password, client=None):
    async def in_the_browser(auth, challenge):
        request = await auth.start_authorization(challenge)
        await auth.finish_authorization(keycloak.sign_in(request.url, f"in-{group}", password))

    app = OAuthApp(
        "editor",
        store=InMemoryOAuthStore(),
        redirect_uri="http://127.0.0.1:33418/{issuer_hash}/callback",
        authorization_handler=in_the_browser,
        server_settings={bus.url: ServerSettings(client=client)},
    )
    async with (
        httpx2.AsyncClient(
            auth=app.auth(bus.url, user_id=group), trust_env=False, timeout=60
        ) as http,
        Client(streamable_http_client(bus.url, http_client=http)) as connected,
    ):
        yield connected


async def assert_each_group_has_its_menu(bus, keycloak, passwords, client=None):
    for group, password in passwords.items():
        async with editor(bus, keycloak, group, password, client) as person:
            assert [tool.name for tool in (await person.list_tools()).tools] == [f"lab.{group}"]
            assert not (await person.call_tool(f"lab.{group}", NUMBERS)).is_error


async def test_people_behind_a_shared_client_id_see_their_groups_tools(bus, keycloak, passwords):
    shared = RegisteredClient(issuer=keycloak.issuer, client_id="emcp-editor")
    await assert_each_group_has_its_menu(bus, keycloak, passwords, shared)


async def test_an_editor_finds_the_issuer_from_the_401_and_registers(bus, keycloak, passwords):
    registration = f"{keycloak.issuer}/clients-registrations/openid-connect"
    assert keycloak.http.post(registration, json={"redirect_uris": [CALLBACK]}).status_code == 403
    (policy,) = keycloak.admin("GET", "/components?name=Trusted Hosts")
    policy["config"]["trusted-hosts"] = ["127.0.0.1"]
    keycloak.admin("PUT", f"/components/{policy['id']}", policy)
    await assert_each_group_has_its_menu(bus, keycloak, passwords)

    # With a mapper of its own, a client could fill `groups` from a field that its user edits.
    mapper = {"name": "m", "protocol": "openid-connect"}
    mapper["protocolMapper"] = "oidc-usermodel-attribute-mapper"
    mapper["config"] = {"user.attribute": "firstName", "claim.name": "groups"}
    for asked, status in (
        ({}, 201),
        ({"protocolMappers": [mapper]}, 403),
        ({"defaultClientScopes": ["emcp-admin"]}, 403),
    ):
        client = {"publicClient": True, "redirectUris": [CALLBACK], **asked}
        reply = keycloak.http.post(f"{keycloak.issuer}/clients-registrations/default", json=client)
        assert reply.status_code == status


def signed_in(keycloak, client, name, password):
    verifier, usual = "v" * 43, {"client_id": client, "redirect_uri": CALLBACK}
    pkce = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
    query = urlencode(usual | pkce | {"response_type": "code", "scope": "openid"})
    back = keycloak.sign_in(
        f"{keycloak.issuer}/protocol/openid-connect/auth?{query}", name, password
    )
    grant = {"grant_type": "authorization_code", "code": parse_qs(urlsplit(back).query)["code"][0]}
    return keycloak.http.post(
        keycloak.token_url, data=usual | grant | {"code_verifier": verifier}
    ).json()


async def test_id_and_refresh_tokens_are_refused(bus, keycloak, passwords):
    tokens = signed_in(keycloak, "emcp-editor", "in-sales", passwords["sales"])
    assert bus.tools(None, token=tokens["access_token"]) == ["lab.sales"]
    for kind in ("id_token", "refresh_token"):
        assert bus.request(None, "tools/list", token=tokens[kind]).status == 401
    careless = Authenticator.trusting(keycloak.issuer, "emcp-editor")
    with pytest.raises(Unauthenticated, match="not an access token"):
        await careless.verify(tokens["id_token"].encode())
    await careless.close()


def test_the_consoles_token_is_for_the_admin_port_alone(bus, keycloak):
    password = keycloak.add_user("operator", "emcp-approvers")
    token = signed_in(keycloak, "emcp-console", "operator", password)["access_token"]
    assert (claims_of(token)["aud"], claims_of(token)["groups"]) == (
        "emcp-admin",
        ["emcp-approvers"],
    )
    assert bus.request(None, "tools/list", token=token).status == 401


async def test_the_bridge_with_a_bound_token_and_no_fallback_to_the_bus(bus, keycloak):
    env = {"EMCP_CLIENT_SECRET": keycloak.secret(AGENT)}
    async with desktop_host(bus.url, AGENT, "--issuer", keycloak.issuer, "--dpop", env=env) as host:
        assert not (await host.call_tool("lab.sales", NUMBERS)).is_error
        # Keycloak refuses to exchange a token that is bound to another client's key.
        refused = await host.call_tool("lab.finance", NUMBERS)
    assert "BACKEND_CREDENTIAL_UNAVAILABLE" in refused.content[0].text
    assert bus.wait_for_events("backend_credential_unavailable", tool="lab.finance")
