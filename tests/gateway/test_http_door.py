"""What is refused before any message is read: tokens, origins, sizes and slowness."""

import json
import socket
import time
from contextlib import contextmanager

import pytest

from emcp_bus.demo.client import build_request
from emcp_bus.wire.dpop import ProofKey
from emcp_bus.wire.json import encode
from tests.gateway.rig import Answer, Modern, puppet_bus, verdict, write_folder
from tests.support import wait_until

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
LIMITS = {
    "request_size": "64KiB",
    "header_size": "8KiB",
    "json_depth": 8,
    "in_flight": 4,
}
PUBLIC_URL = "https://mcp.example.com/tools/mcp"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    settings = {"limits": LIMITS, "public_url": PUBLIC_URL}
    with puppet_bus(tmp_path_factory.mktemp("small"), settings) as running:
        yield running


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    """Only for tests of slowness: any other would fail here if the machine stalled."""
    settings = {"limits": {"header_timeout": "1s", "body_timeout": "1s"}}
    with puppet_bus(tmp_path_factory.mktemp("impatient"), settings) as running:
        yield running


def exchange_bytes(bus, *chunks):
    with socket.create_connection(("127.0.0.1", bus.port), timeout=30) as connection:
        for chunk in chunks:
            connection.sendall(chunk)
        return connection.makefile("rb").read()


def head(caller, *lines):
    token = f"Authorization: {caller.headers['Authorization']}"
    fields = ["POST /mcp HTTP/1.1", "Host: localhost", "Content-Type: application/json", token]
    return "\r\n".join([*fields, *lines, "", ""]).encode()


@pytest.mark.parametrize("verb", ["POST", "GET", "DELETE"])
def test_a_request_without_a_token_is_told_where_to_get_one(bus, modern, verb):
    answer = modern.post(None, {"Authorization": None}, verb=verb)

    metadata = f"{bus.base_url}/.well-known/oauth-protected-resource/mcp"
    assert answer.status == 401
    assert answer.headers["www-authenticate"] == f'Bearer resource_metadata="{metadata}"'
    assert answer.last()["reason_code"] == "UNAUTHENTICATED"
    assert bus.http.get(metadata).json()["resource"] == bus.url


def test_a_bad_token_is_refused_with_its_fault(bus, modern):
    altered = modern.headers["Authorization"][:-6] + "AAAAAA"
    for header, fault in [
        (altered, "signature"),
        (f"Bearer {bus.mint(claims={'aud': 'another'})}", "audience"),
        (f"Bearer {bus.mint(lifetime=3 * 3600)}", "max_token_lifetime"),
        ("Bearer \xe9", "not a signed JWT"),
    ]:
        answer = modern.post(PING, {"Authorization": header})
        assert answer.status == 401
        assert 'error="invalid_token"' in answer.headers["www-authenticate"]
        assert fault in answer.last()["error_description"]


def test_a_token_in_the_query_does_not_count(bus, modern):
    path = f"/mcp?access_token={bus.mint()}"
    assert modern.post(PING, {"Authorization": None}, path=path).status == 401


@pytest.mark.parametrize("method", ["tools/list", "tools/call"])
def test_a_proof_of_possession_is_good_once_on_any_worker(bus, method):
    key = ProofKey()
    token = bus.mint(claims={"cnf": {"jkt": key.thumbprint}})
    caller, params = Modern(bus), {"name": "shop.read"}
    proven = key.headers("POST", bus.url, token)

    assert caller.request(method, params, {"Authorization": f"Bearer {token}"}).status == 401
    assert verdict(caller.request(method, params, proven, worker=0).last()) == "OK"
    replayed = caller.request(method, params, proven, worker=1)
    assert replayed.status == 401
    assert "invalid_dpop_proof" in replayed.headers["www-authenticate"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "https://app.example.com.elsewhere.example"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "https://app.example.com"}, 200),
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:1234"}, 200),
    ],
)
def test_only_known_origins_and_hosts_are_served(modern, headers, status):
    assert modern.post(PING, headers).status == status


def test_an_allowed_page_may_call_from_a_browser(modern):
    page = {"Origin": "https://app.example.com"}
    asking = page | {"Authorization": None, "Access-Control-Request-Headers": "mcp-param-region"}

    preflight = modern.post(None, asking, verb="OPTIONS")
    challenge = modern.post(PING, page | {"Authorization": None})

    assert preflight.headers["access-control-allow-headers"] == "mcp-param-region"
    assert challenge.headers["access-control-allow-origin"] == page["Origin"]
    assert "www-authenticate" in challenge.headers["access-control-expose-headers"]


@pytest.mark.parametrize("suffix", ["", "/mcp", "/tools/mcp"])
def test_behind_a_load_balancer_the_resource_is_the_public_url(small, suffix):
    url = f"{small.base_url}/.well-known/oauth-protected-resource{suffix}"
    document = small.http.get(url, headers={"Host": "mcp.example.com"}).json()
    assert document["resource"] == PUBLIC_URL


def test_the_public_path_is_served_too(small):
    assert Modern(small).post(PING, path="/tools/mcp").status == 200


def test_the_embedded_issuer_is_found_on_the_same_port(bus):
    metadata = bus.http.get(f"{bus.base_url}/.well-known/oauth-authorization-server").json()
    assert bus.http.get(metadata["jwks_uri"]).json()["keys"]


@pytest.mark.parametrize("path", ["/", "/sessions", "/api/approvals", "/metrics"])
def test_nothing_else_is_on_the_agents_port(modern, path):
    answer = modern.post(None, verb="GET", path=path)
    assert answer.status == 404
    assert "/mcp" in answer.last()["error"]["message"]


def test_a_body_that_is_not_labelled_json_is_refused(modern):
    assert modern.post(PING, {"Content-Type": "text/plain"}).status == 415
    assert modern.post(PING, {"Content-Type": "Application/JSON; charset=utf-8"}).status == 200


@pytest.mark.parametrize("name", ["Authorization", "Mcp-Name"])
def test_a_repeated_header_is_refused(bus, modern, name):
    lines = f"{name}: a", f"{name}: a", "Connection: close"
    response = exchange_bytes(bus, head(modern, *lines))
    assert response.startswith(b"HTTP/1.1 400") and b"is repeated" in response


def test_an_offer_of_another_protocol_is_passed_over(modern):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert verdict(modern.call("shop.read", headers=offer).last()) == "OK"


def test_a_byte_order_mark_changes_nothing(modern):
    assert verdict(modern.post(json.dumps(PING).encode("utf-8-sig")).last()) == "OK"


@pytest.mark.parametrize("request_line", [b"nonsense", b"CONNECT localhost:1 HTTP/1.1"])
def test_what_is_not_for_a_web_server_gets_a_400(bus, request_line):
    assert exchange_bytes(bus, request_line + b"\r\n\r\n").startswith(b"HTTP/1.1 400")


def test_a_body_is_taken_up_to_the_limit_and_no_further(small):
    caller, exact = Modern(small), json.dumps(PING).encode().ljust(64 * 1024)
    assert caller.post(exact).status == 200
    refused = caller.post(exact + b" ")
    assert refused.status == 413
    assert "65536 bytes" in refused.last()["error"]["message"]


def test_a_chunked_body_meets_the_same_limit(small):
    connection = small.connect()
    headers = Modern(small).headers | {"Content-Type": "application/json"}
    connection.request("POST", "/mcp", iter([b" " * 40_000] * 2), headers)
    assert Answer(connection).status == 413


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"], ids=["unfinished", "whole"])
def test_large_headers_are_refused(small, ending):
    response = exchange_bytes(small, b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 9000 + ending)
    assert response.startswith(b"HTTP/1.1 431") and b"8192 bytes" in response


def test_pipelined_requests_are_measured_one_by_one(small):
    request = b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 5000 + b"\r\n"
    response = exchange_bytes(
        small, (request + b"\r\n") * 2 + request + b"Connection: close\r\n\r\n"
    )
    assert response.count(b"HTTP/1.1 200") == 3


def test_requests_cannot_be_queued_without_end(small):
    request = b"GET /healthz HTTP/1.1\r\n"
    last = request + b"Connection: close\r\n\r\n"
    assert exchange_bytes(small, (request + b"\r\n") * 99 + last).count(b"200 OK") == 100
    assert exchange_bytes(small, (request + b"\r\n") * 100 + last) == b""


@contextmanager
def behind_a_running_call(bus, name, queued):
    """Gives a connection on which `queued` was sent while the backend held the call before it."""
    headers, message = build_request(
        "tools/call", {"name": "shop.write", "arguments": {"wait": name}}
    )
    lines = [f"{key}: {value}" for key, value in headers.items() if key.lower().startswith("mcp-")]
    body = encode(message)
    call = head(Modern(bus), *lines, f"Content-Length: {len(body)}") + body
    with socket.create_connection(("127.0.0.1", bus.port), timeout=30) as connection:
        connection.sendall(call)
        wait_until(lambda: bus.puppet.waiting == 1)
        connection.sendall(queued)
        yield connection
    wait_until(lambda: bus.puppet.waiting == 0)


def test_a_queued_request_is_timed_from_its_turn(impatient):
    unfinished = head(Modern(impatient), "Content-Length: 10") + b"{"
    with behind_a_running_call(impatient, "turn", unfinished) as connection:
        time.sleep(1.5)
        impatient.puppet.released.add("turn")
        response = connection.makefile("rb").read()
    assert response.startswith(b"HTTP/1.1 200") and b"body did not arrive" in response


@pytest.mark.parametrize("before", [b"", b"GET /healthz HTTP/1.1\r\n\r\n"])
def test_a_refusal_never_passes_for_the_answer_to_an_earlier_call(small, before):
    with behind_a_running_call(small, "never", before + b"nonsense\r\n\r\n") as connection:
        assert connection.makefile("rb").read() == b""
    assert "Traceback" not in small.process.output


def test_a_slow_or_silent_client_is_let_go(impatient):
    assert exchange_bytes(impatient) == b""
    assert b"headers did not arrive" in exchange_bytes(impatient, b"POST /mcp HTTP/1.1\r\nHo")
    stalled = exchange_bytes(impatient, head(Modern(impatient), "Content-Length: 10"), b"{")
    assert stalled.startswith(b"HTTP/1.1 408") and b"body did not arrive" in stalled


def test_a_client_that_stops_reading_is_let_go(impatient):
    (worker,) = impatient.workers()
    connection = Modern(impatient).start(
        "tools/call", {"name": "shop.read", "arguments": {"size": 20_000_000}}
    )
    connection.sock.recv(1)
    port = connection.sock.getsockname()[1]

    def is_let_go():
        return all(each.raddr[1:] != (port,) for each in worker.net_connections("tcp"))

    wait_until(is_let_go, "the bus to drop the connection")


@pytest.mark.parametrize(("levels", "status"), [(8, 200), (9, 400), (5000, 400)])
def test_depth_is_limited(small, levels, status):
    nested = "[" * (levels - 2) + "]" * (levels - 2)
    body = f'{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{"a":{nested},"b":"[[[[[["}}}}'
    answer = Modern(small).post(body.encode())
    assert answer.status == status
    assert status == 200 or "8 levels" in answer.last()["error"]["message"]


def test_past_its_capacity_a_worker_says_so_at_once_and_recovers(small):
    caller = Modern(small)
    slow = {"name": "shop.read", "arguments": {"wait": "capacity"}}
    running = [caller.start("tools/call", slow) for _ in range(4)]
    wait_until(lambda: small.puppet.waiting == 4)

    refused = caller.call("shop.read")
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    assert small.is_ready()

    small.puppet.released.add("capacity")
    assert [verdict(Answer(each).last()) for each in running] == ["OK"] * 4
    assert verdict(caller.call("shop.read").last()) == "OK"


def test_one_caller_cannot_take_all_the_streams(small):
    wanted = "subscriptions/listen", {"notifications": {}}
    first, other = Modern(small).request(*wanted), Modern(small, "second").request(*wanted)
    assert (first.status, other.status) == (200, 200)
    assert Modern(small).request(*wanted).status == 429
    first.drop()
    other.drop()


def test_new_limits_origins_and_issuers_apply_without_a_restart(tmp_path):
    with puppet_bus(tmp_path, options=("--watch",)) as bus:
        old, page = Modern(bus), {"Origin": "https://new.example.com"}
        assert old.post(PING, page).status == 403
        settings = {
            "allowed_origins": [page["Origin"]],
            "limits": {"request_size": 1000},
            "issuers": [{"name": "local", "builtin": True, "audience": "renamed"}],
        }
        write_folder(tmp_path, bus.backend_url, settings)

        wait_until(lambda: old.post(PING).status == 401, "the old audience to be refused")
        assert Modern(bus).post(PING, page).status == 200
        assert Modern(bus).post(b" " * 1001).status == 413

        issuer = {"name": "local", "issuer": f"{bus.backend_url}/realm", "audience": "bus"}
        write_folder(tmp_path, bus.backend_url, {"issuers": [issuer]})
        oldest_way = f"{bus.base_url}/.well-known/oauth-authorization-server"
        referred = wait_until(lambda: bus.http.get(oldest_way).headers.get("location"))
        assert referred == f"{issuer['issuer']}/.well-known/openid-configuration"
