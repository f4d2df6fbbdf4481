"""Two workers that trust the embedded issuer and npm's oidc-provider."""

import json
import subprocess
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client

from emcp_bus.config.credentials import OAuthClient
from emcp_bus.demo.client import build_request
from emcp_bus.wire.oauth import TokenSource
from tests.gateway.rig import Bus
from tests.support import counterparts, free_port, sdk_backend, serve_asgi, wait_until
from tests.support.commands import emcp
from tests.support.desktop import desktop_host
from tests.support.idp import claims_of
from tests.support.oidc_provider import running_oidc_provider
from tests.support.sdk import ERAS
from tests.support.sdk_bus import EMBEDDED, profile, write_lab

ADD = "lab.add", {"a": 1, "b": 2}
NPM_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { ClientCredentialsProvider } from "@modelcontextprotocol/sdk/client/auth-extensions.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
const [url, clientId, clientSecret] = process.argv.slice(1);
const authProvider = new ClientCredentialsProvider({ clientId, clientSecret });
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));
console.log(JSON.stringify((await client.listTools()).tools.map((tool) => tool.name)));
await client.close();
"""


@pytest.fixture(scope="module")
def provider():
    with running_oidc_provider("agent", "bound", "bus") as running:
        yield running


@pytest.fixture(scope="module")
def shown_to_backend():
    return []


@pytest.fixture(scope="module")
def bus(tmp_path_factory, provider, shown_to_backend):
    port, app = free_port(), sdk_backend.build().streamable_http_app()

    async def backend(scope, receive, send):
        if scope["type"] == "http":
            shown_to_backend.append(dict(scope["headers"])[b"authorization"].decode())
        await app(scope, receive, send)

    partner = {"name": "partner", "issuer": provider.issuer}
    partner["audience"] = f"http://127.0.0.1:{port}/mcp"
    settings = EMBEDDED | {"issuers": [*EMBEDDED["issuers"], partner]}
    profiles = [
        profile("Lab"),
        profile("Bound", credential_policy={"sender_constrained": True}),
        profile("Brief", credential_policy={"max_token_lifetime": "15m"}),
        profile("Narrow", allowed_tools=["lab.whoami"]),
    ]
    clients = [
        {"client_id": "agent", "profile": "Lab", "issuer": "local"},
        {"client_id": "agent", "profile": "Narrow", "issuer": "partner"},
        {"client_id": "brief", "profile": "Brief", "issuer": "local"},
        {"client_id": "bound", "profile": "Bound", "issuer": "local"},
        {"client_id": "bound", "profile": "Bound", "issuer": "partner"},
    ]
    own = {"token_url": f"{provider.issuer}/token", "client_id": "bus", "resource": "urn:lab"}
    own["client_secret_env_var"] = "BUS_SECRET"
    with serve_asgi(backend) as url:
        lab = {"name": "lab", "url": f"{url}/mcp", "credential_mode": "client_credentials"}
        backends, tools = [lab | {"client_credentials": own}], {"add": "add", "whoami": "whoami"}
        folder = tmp_path_factory.mktemp("bus")
        write_lab(folder, backends, tools, profiles, clients, settings)
        with Bus(folder, {"BUS_SECRET": provider.secret}, 2, port) as running:
            token = running.mint("agent")
            wait_until(lambda: running.tools(None, token=token), "the definitions to be pinned")
            yield running


def secret_of(bus, client):
    return emcp("secret", client, folder=bus.folder).strip()


@pytest.fixture
def bound(bus, tmp_path):
    (file := tmp_path / "secret").write_text(secret_of(bus, "bound"))
    token_url = f"{bus.base_url}/oauth/token"
    client = OAuthClient(token_url=token_url, client_id="bound", client_secret_file=str(file))
    return TokenSource(client, dpop=True)


async def tools_by_oauth(bus, issuer, secret, era, client_id="agent"):
    auth = ClientCredentialsAuth(
        bus.url, issuer=issuer, client_id=client_id, client_secret=secret, scopes=[]
    )
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(bus.url, http_client=http), mode=era) as client,
    ):
        return [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize("era", ERAS)
async def test_one_client_id_under_two_issuers_is_two_clients(bus, provider, era):
    secret = secret_of(bus, "agent")
    assert await tools_by_oauth(bus, bus.base_url, secret, era) == ["lab.add", "lab.whoami"]
    assert await tools_by_oauth(bus, provider.issuer, provider.secret, era) == ["lab.whoami"]


async def test_the_embedded_issuers_token_lives_no_longer_than_the_profile_accepts(bus):
    secret = secret_of(bus, "brief")
    assert await tools_by_oauth(bus, bus.base_url, secret, ERAS[0], "brief")
    form = {"grant_type": "client_credentials", "client_id": "brief", "client_secret": secret}
    reply = httpx2.post(f"{bus.base_url}/oauth/token", data=form, trust_env=False).json()
    claims = claims_of(reply["access_token"])
    assert reply["expires_in"] == claims["exp"] - claims["iat"] == 900


def test_the_npm_client_finds_the_embedded_issuer_from_the_401_alone(bus):
    secret = secret_of(bus, "agent")
    command = [counterparts.node(), "--input-type=module", "--eval", NPM_CLIENT]
    folder = counterparts.npm("@modelcontextprotocol/sdk")
    done = subprocess.run([*command, bus.url, "agent", secret], cwd=folder, capture_output=True)
    assert json.loads(done.stdout or "null") == ["lab.add", "lab.whoami"], done.stderr.decode()


def test_the_backend_gets_the_buss_own_token(bus, shown_to_backend):
    assert bus.call(None, *ADD, token=emcp("token", "agent", folder=bus.folder).strip()).ok
    seen = {(claims["client_id"], claims["aud"]) for claims in map(claims_of, shown_to_backend)}
    assert seen == {("bus", "urn:lab")}


async def test_the_bridge_gets_a_bound_token_from_a_provider_that_wants_a_nonce(bus, provider):
    options, env = ("--issuer", provider.issuer, "--dpop"), {"EMCP_CLIENT_SECRET": provider.secret}
    async with desktop_host(bus.url, "bound", *options, env=env, era="legacy") as host:
        assert (await host.call_tool(*ADD)).structured_content == {"result": 3}


@pytest.mark.parametrize(
    ("method", "params"), [("tools/list", {}), ("tools/call", {"name": "lab.whoami"})]
)
async def test_a_proof_works_once_across_the_workers(bus, bound, method, params):
    def status(connection):
        response = connection.getresponse()
        response.read()
        return response.status

    headers, body = build_request(method, params)
    connections = [bus.connect(worker) for worker in (0, 1) * 6]
    for _ in range(5):
        proven = headers | await bound.headers("POST", bus.url)
        for connection in connections:
            connection.request("POST", "/mcp", json.dumps(body), proven)
        assert sorted(map(status, connections)) == [200] + [401] * 11
    # Each worker notes a token once, so two notes show that both took part.
    token_id = claims_of(await bound.token())["jti"]
    notes = bus.events("client_authenticated", client_id="bound")
    assert sum(note["payload"]["jti"] == token_id for note in notes) == 2


async def test_a_bound_token_is_never_a_bearer_token(bus, bound):
    token = await bound.token()
    assert bus.call(None, *ADD, headers=await bound.headers("POST", bus.url)).ok
    stolen = bus.call(None, *ADD, token=token)
    assert stolen.status == 401
    assert stolen.http.headers["WWW-Authenticate"].startswith("DPoP ")
    report = {"event_type": "bypass_attempt_detected"}
    for headers, expected in (
        ({"Authorization": f"Bearer {token}"}, 401),
        (await bound.headers("POST", bus.url), 401),
        (await bound.headers("POST", f"{bus.base_url}/events"), 202),
    ):
        reply = bus.http.post(f"{bus.base_url}/events", json=report, headers=headers)
        assert reply.status_code == expected
    _note, unbound = emcp("token", "bound", folder=bus.folder).splitlines()
    assert bus.call(None, *ADD, token=unbound).status == 401


async def test_the_program_in_the_docs_runs(bus):
    page = (Path(__file__).parents[2] / "docs/clients.md").read_text(encoding="utf-8")
    example, secret = {}, secret_of(bus, "agent")
    exec(page.partition("```python")[2].partition("```")[0], example)
    assert "lab.add" in await example["tool_names"](bus.url, bus.base_url, "agent", secret)
