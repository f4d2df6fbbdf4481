"""Two replicas over one PostgreSQL, behind TLS, with a provider that the test controls."""

import secrets
import socket
import ssl
import time
from base64 import b64encode
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from starlette.responses import JSONResponse
from yarl import URL

from tests.support import RunningBus, wait_until, write_files
from tests.support.clocks import WallClock
from tests.support.idp import running_idp
from tests.support.operators import OPERATORS, change_bus, form_token, visitor
from tests.support.policies import capability, files_of

REVOKE = {"change": "revoke", "kind": "subject", "value": "somebody"}


class TlsBus(RunningBus):
    def is_ready(self):
        return "Console at" in self.process.output


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("replicas"), trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "a.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    with ExitStack() as stack:
        idp, silent = stack.enter_context(running_idp()), stack.enter_context(socket.socket())
        silent.bind(("127.0.0.1", 0))
        idp.metadata = {"authorization_endpoint": f"{idp.url}/authorize?tenant=1"}
        sign_in = {"client_secret_env_var": "SECRET", "parameters": {"audience": "emcp-admin"}}
        bus = {
            "issuers": [{"name": "corp", "issuer": idp.url, "audience": "emcp-gateway"}],
            "operators": OPERATORS | {"issuer": "corp", "sign_in": sign_in},
            "store": postgres.create_database(),
            "tls": {"cert_file": "a.pem", "key_file": "a.pem"},
        }
        backend = f"http://127.0.0.1:{silent.getsockname()[1]}/mcp"
        write_files(folder, files_of([capability()], bus=bus, url=backend))
        env = {"EMCP_SECRET_KEY": secrets.token_urlsafe(32), "SECRET": "s:cret"}
        clock = WallClock(tmp_path_factory.mktemp("clock"))
        replicas = [stack.enter_context(TlsBus(folder, env | clock.env)) for _ in range(2)]
        one, two = (f"https://127.0.0.1:{each.admin_port}" for each in replicas)
        yield SimpleNamespace(idp=idp, bus=replicas[0], one=one, two=two, trust=trust, clock=clock)


@pytest.fixture
def browser(site):
    with visitor(site.one, verify=site.trust) as client:
        yield client


def begin(browser, then="/"):
    return URL(browser.get("/sign-in/start", params={"then": then}).headers["location"]).query


def sign_in(site, browser, role="admin", then="/", **claims):
    """Begins on one replica, and ends on the other."""
    claims = {"aud": "emcp-admin", "azp": "emcp-console", "groups": [f"emcp-{role}s"]} | claims
    site.idp.answer, site.asked = None, begin(browser, then)
    token = site.idp.token(**claims)
    site.idp.answer = JSONResponse({"access_token": token, "keys": [site.idp.keys[0].jwk]})
    answer = {"code": "granted", "state": site.asked["state"]}
    return browser.get(f"{site.two}/sign-in/callback", params=answer)


def test_the_code_flow_spans_replicas(site, browser):
    reply = sign_in(site, browser, then="/audit?client=agent")
    assert reply.headers["location"] == "/audit?client=agent"
    cookie = reply.headers.get_list("set-cookie")[0]
    assert cookie.startswith("__Host-") and "Secure" in cookie and "HttpOnly" in cookie
    exchange = site.idp.token_requests[-1]
    assert create_s256_code_challenge(exchange["code_verifier"]) == site.asked["code_challenge"]
    assert (site.asked["tenant"], site.asked["audience"]) == ("1", "emcp-admin")
    assert exchange["authorization"] == f"Basic {b64encode(b'emcp-console:s%3Acret').decode()}"
    assert "client_id" not in exchange
    for path in ("/", "/?span=24h", "/approvals", "/catalogue/shop.act", "/audit?q=%00&client=%00"):
        assert browser.get(path).status_code == browser.get(site.two + path).status_code == 200
    kept = dict(browser.cookies)
    browser.post(f"{site.two}/sign-out", data={"form_token": form_token(browser.get("/"))})
    browser.cookies.update(kept)
    assert browser.get("/").status_code == 303


@pytest.mark.parametrize(
    "then", ["//example.com", "https://example.com", "/\\example.com", "/\t/x"]
)
def test_sign_in_leads_to_no_other_site(site, browser, then):
    assert sign_in(site, browser, then=then).headers["location"] == "/"


def test_an_answer_that_this_browser_did_not_ask_for_is_refused(site, browser):
    def callback(**answer):
        reply = browser.get("/sign-in/callback", params=answer)
        assert reply.status_code == 400 and "set-cookie" not in reply.headers
        return reply.text

    exchanges = len(site.idp.token_requests)
    assert "No sign-in was begun" in callback(code="c", state="s")
    state = begin(browser)["state"]
    assert "not the last one" in callback(code="c", state="another")
    assert "another issuer" in callback(code="c", state=state, iss="https://example.com")
    assert "&lt;b&gt;no" in callback(state=state, error="<b>no")
    assert len(site.idp.token_requests) == exchanges
    assert sign_in(site, browser, aud="emcp-gateway").status_code == 401
    assert sign_in(site, browser, azp="agent").status_code == 403


def test_strangers_cannot_flood_the_provider_through_the_bus(site, browser):
    before = site.idp.discoveries
    assert len({begin(browser)["state"] for _ in range(30)}) == 30
    assert site.idp.discoveries - before <= 3


def test_no_link_on_another_site_exports_the_log_in_an_operators_name(site, browser):
    sign_in(site, browser, "viewer")
    assert not browser.get("/audit/export.csv").is_success
    assert browser.post("/audit/export.csv").status_code == 403
    own = {"form_token": form_token(browser.get("/audit"))}
    exported = browser.post("/audit/export.jsonl?type=audit_exported", data=own)
    assert exported.json()["payload"]["filter"] == {"types": ["audit_exported"]}


def test_a_name_pasted_with_a_space_does_not_pass_for_a_revocation(site, browser):
    sign_in(site, browser)
    form = REVOKE | {"value": "somebody ", "form_token": form_token(browser.get("/explain"))}
    reply = browser.post("/access/revocations", data=form)
    assert reply.status_code == 400 and "Nothing was revoked" in reply.text


def test_a_session_ends_with_its_token(site, browser):
    with site.clock.stopped() as short_lived:
        sign_in(site, browser, **short_lived)
        token = form_token(browser.get("/explain"))
    wait_until(lambda: time.time() > short_lived["exp"])
    assert browser.get("/explain").headers["location"].startswith("/sign-in/start")
    assert (
        browser.post("/access/revocations", data=REVOKE | {"form_token": token}).status_code == 401
    )


def test_a_change_needs_this_sessions_form_this_origin_and_the_role(site, browser):
    def revoke(token, **headers):
        form = REVOKE | {"form_token": token}
        return browser.post("/access/revocations", data=form, headers=headers).status_code

    sign_in(site, browser, "approver")
    approvers = form_token(browser.get("/explain"))
    assert revoke(approvers) == 403
    sign_in(site, browser)
    own = form_token(browser.get("/explain"))
    assert revoke("") == revoke(approvers) == revoke(own, Origin="https://example.com") == 403
    assert "Nothing is revoked" in browser.get("/access/revocations").text
    assert revoke(own, Origin=site.one) == 303


def test_without_operators_nobody_stays_in_and_no_link_is_made(site, browser):
    sign_in(site, browser)
    change_bus(site.bus.folder, operators=None)
    site.bus.emcp("apply")
    for path in ("/", "/sign-in/start", "/sign-in/link?code=x"):
        assert browser.get(site.two + path).status_code == 403
    assert "no embedded issuer" in site.bus.emcp("console", check=False).stderr
    assert "/sign-in/link" not in site.bus.process.output
