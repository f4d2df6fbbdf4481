import json

import pytest
import trustme
from starlette.responses import Response
from typer.testing import CliRunner

from emcp_bus.cli import app
from emcp_bus.gate import Gate, SharedSecret
from tests.support import NOWHERE, Process, counterparts, free_port, sdk_backend, serve_asgi
from tests.support.idp import AUDIENCE, SigningKey, running_idp
from tests.support.sdk_bus import profile, write_lab


@pytest.fixture(scope="module")
def idp():
    with running_idp() as running:
        yield running


@pytest.fixture(scope="module")
def lab():
    gate = Gate(sdk_backend.build().streamable_http_app(), SharedSecret(lambda: "right"))
    with serve_asgi(gate) as url:
        credential = {"credential_mode": "service_account", "service_account_token_env_var": "LAB"}
        yield {"name": "lab", "url": f"{url}/mcp", **credential}


@pytest.fixture
def emcp(tmp_path, monkeypatch, idp, lab):
    monkeypatch.setenv("LAB", "right")

    def write(*backends, tool="add", issuer=idp.url, **settings):
        bus = {"environment": "dev", **settings}
        bus["issuers"] = [{"name": "corp", "issuer": issuer, "audience": AUDIENCE}]
        profiles = [profile("Lab"), profile("People", groups={"sales": ["lab.*"]})]
        clients = [{"client_id": "agent", "profile": "Lab"}]
        clients += [{"client_id": "editor", "profile": "People"}]
        write_lab(tmp_path, [lab, *backends], {"add": tool}, profiles, clients, bus)

    def run(*arguments, stdin=None):
        return CliRunner().invoke(app, [*arguments, "-c", str(tmp_path)], input=stdin)

    write()
    run.write = write
    return run


def failures(emcp, token=None):
    done = emcp("doctor", "--json", stdin=token)
    failed = [finding for finding in json.loads(done.stdout) if finding["status"] == "fail"]
    assert done.exit_code == bool(failed)
    return {each["subject"]: f"{each['detail']} {each['advice']}" for each in failed}


def test_a_sound_setup_passes_and_no_secret_is_shown(emcp, idp):
    token = idp.token()
    done = emcp("doctor", stdin=f"\ufeffAuthorization: Bearer {token}\r\n")
    subjects = [line.partition(":")[0] for line in done.stdout.splitlines()]
    expected = ["store", "issuer corp", "credential lab", "backend lab", "token", "client"]
    assert (done.exit_code, subjects) == (0, [f"ok    {subject}" for subject in expected])
    assert token not in done.output
    assert "right" not in done.output


def test_every_fault_is_reported_at_once(emcp, lab):
    with serve_asgi(Response(status_code=401), lifespan="off") as refusing:
        emcp.write(
            {"name": "down", "url": NOWHERE},
            {"name": "missing", "command": ["no-such-program"]},
            {"name": "api", "type": "rest", "url": refusing},
            {"name": "uninvited", "url": lab["url"]},
            lab | {"name": "unset", "service_account_token_env_var": "UNSET"},
            tool="subtract",
            issuer=NOWHERE,
        )
        found = failures(emcp)
    assert "cannot be reached" in found.pop("issuer corp")
    assert "lab.add: " in found.pop("backend lab")
    assert "no-such-program" in found.pop("backend missing")
    assert "401" in found.pop("backend api")
    assert "credential" in found.pop("backend uninvited")
    assert "UNSET is not set" in found.pop("credential unset")
    assert list(found) == ["backend down"]


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"aud": "account"}, "Its aud is 'account'; corp is configured for ['emcp-gateway']"),
        ({"iss": "https://id.example.com"}, "Its iss is 'https://id.example.com'"),
        ({"exp": 1}, "has expired"),
        ({"key": SigningKey()}, "signing key is unknown"),
        ({"typ": "ID"}, "not an access token"),
        ({"azp": "agnet"}, "Did you mean agent?"),
        ({"iat": 1}, "max_token_lifetime"),
        ({"azp": "editor", "roles": ["sales"]}, "groups_claim"),
        ({"azp": "editor", "_claim_names": {"groups": "src1"}}, "too many"),
    ],
)
def test_it_says_why_a_token_would_be_refused(emcp, idp, claims, cause):
    (reason,) = failures(emcp, idp.token(**claims)).values()
    assert cause in reason


def test_a_token_is_judged_by_what_is_in_force(emcp, idp):
    assert emcp("apply").exit_code == 0
    assert emcp("revoke", "subject", "leaver").exit_code == 0
    emcp.write(issuer=f"{idp.url}/next")
    assert "CLIENT_REVOKED" in failures(emcp, idp.token(sub="leaver"))["client"]
    assert "not what is in force" in emcp("doctor").stdout


def test_an_exchange_in_the_callers_name_is_tried_with_the_given_token(emcp, idp, lab):
    client = {"token_url": f"{idp.url}/token", "client_id": "bus", "client_secret_env_var": "LAB"}
    mode = {"credential_mode": "token_exchange", "act_as": "caller", "token_exchange": client}
    with serve_asgi(Response(), lifespan="off") as url:
        emcp.write({"name": "api", "type": "rest", "url": url, **mode})
        assert "warn  credential api: not tried" in emcp("doctor").stdout
        token = idp.token()
        assert "ok    backend api: reachable" in emcp("doctor", stdin=token).stdout
    assert idp.token_requests[-1]["subject_token"] == token
    emcp.write({"name": "own", "url": lab["url"], **mode}, tool={"service": "own", "tool": "add"})
    assert "list_as_bus" in failures(emcp)["backend own"]


def test_opa_the_tls_files_and_the_webhooks_secret_are_tried(emcp, tmp_path, monkeypatch):
    authority, port = trustme.CA(), free_port()
    ours, other = authority.issue_cert("127.0.0.1"), authority.issue_cert("127.0.0.1")
    ours.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    other.private_key_pem.write_to_path(tmp_path / "key.pem")
    emcp.write(
        opa={"url": f"http://127.0.0.1:{port}", "timeout": "20s"},
        tls={"cert_file": "cert.pem", "key_file": "key.pem"},
        approvals={"webhook": {"url": f"http://127.0.0.1:{port}", "secret_env_var": "HOOK"}},
    )
    assert list(failures(emcp)) == ["opa", "tls", "webhook"]
    monkeypatch.setenv("HOOK", "whsec_A")
    assert "base64" in failures(emcp)["webhook"]
    ours.private_key_pem.write_to_path(tmp_path / "key.pem")
    monkeypatch.setenv("HOOK", "whsec_" + "A" * 32)
    opa = [counterparts.opa(), "run", "-s", "--skip-version-check", f"--addr=127.0.0.1:{port}"]
    with Process(opa).wait_for_port(port):
        assert failures(emcp) == {}
