"""The middleware that keeps everyone but the bus away from a backend."""

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from emcp_bus.gate import MAX_UNSENT_REPORTS, BypassReporter, ExchangedToken, Gate, SharedSecret
from tests.support import serve_asgi, wait_until
from tests.support.certificates import private_ca
from tests.support.idp import running_idp

BACKEND = PlainTextResponse("let in")


async def get(app, headers=(), path="/mcp"):
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        return await http.get(f"http://backend{path}", headers=list(headers))


@pytest.mark.parametrize(
    ("secret", "headers", "status"),
    [
        ("s3cret\n", ["Bearer s3cret"], 200),
        ("s3cret", ["bearer s3cret"], 200),
        ("s3cret", [], 401),
        ("s3cret", ["s3cret"], 401),
        ("s3cret", ["Basic s3cret"], 401),
        ("s3cret", ["Bearer s3cre"], 401),
        ("s3cret", [b"Bearer s3cr\xe9t"], 401),
        ("s3cret", ["Bearer s3cret", "Bearer other"], 401),
        ("", ["Bearer "], 401),
    ],
)
async def test_only_the_secret_is_let_in(secret, headers, status):
    gate = Gate(BACKEND, SharedSecret(lambda: secret))

    assert (await get(gate, [("Authorization", value) for value in headers])).status_code == status


async def test_the_secret_may_rotate_and_come_in_another_header():
    secrets = ["old"]
    gate = Gate(BACKEND, SharedSecret(lambda: secrets[-1]), header="X-Api-Key")
    assert (await get(gate, [("x-api-key", "old")])).text == "let in"

    secrets.append("new")

    assert (await get(gate, [("x-api-key", "old")])).status_code == 401
    assert (await get(gate, [("x-api-key", "new")])).text == "let in"


async def test_only_a_token_of_the_bus_for_this_audience_is_accepted(tmp_path):
    ca_file, pem = private_ca(tmp_path)
    with running_idp(ssl_certfile=pem) as idp:
        accepts = ExchangedToken(idp.url, "finance", "bus", ca_file=ca_file)
        assert await accepts(idp.token(aud="finance", azp="bus"))
        assert not await accepts(idp.token(aud="finance", azp="agent"))
        assert not await accepts(idp.token(aud="sales", azp="bus"))
        await accepts.close()


async def gate_token():
    return "of-the-gate"


def test_a_flood_is_reported_in_full_in_few_events_and_without_its_secrets():
    batches = []

    async def events(request):
        assert request.headers["authorization"] == "Bearer of-the-gate"
        batches.append(await request.json())
        return Response(status_code=202)

    def attempts_reported():
        return sum(1 + e["payload"].get("further_attempts", 0) for b in batches for e in b)

    with serve_asgi(Starlette(routes=[Route("/events", events, methods=["POST"])])) as bus:
        reporter = BypassReporter(f"{bus}/events", "finance", gate_token)
        gate = Gate(BACKEND, SharedSecret(lambda: "s3cret"), reporter)
        with (
            serve_asgi(gate, lifespan="off") as url,
            httpx2.Client(trust_env=False, timeout=60) as http,
        ):
            for _ in range(300):
                http.get(f"{url}/mcp?key=stolen", headers={"Authorization": "Bearer stolen"})
            wait_until(lambda: attempts_reported() == 300, "all attempts to be reported")

    assert max(map(len, batches)) <= MAX_UNSENT_REPORTS
    assert batches[0][0]["event_type"] == "bypass_attempt_detected"
    assert "stolen" not in str(batches)


def test_a_report_that_cannot_be_sent_is_logged(caplog):
    with serve_asgi(Response(status_code=503), lifespan="off") as bus:
        gate = Gate(BACKEND, SharedSecret(lambda: "x"), BypassReporter(bus, "finance", gate_token))
        with serve_asgi(gate, lifespan="off") as url:
            assert httpx2.get(url, trust_env=False, timeout=60).status_code == 401
            wait_until(lambda: "did not reach the bus" in caplog.text, "the log line")
