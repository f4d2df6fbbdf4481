import base64
import random
from decimal import Decimal
from urllib.parse import parse_qsl, unquote

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.rest import FORM, MULTIPART
from emcp_bus.fabric.backend import BackendError
from emcp_bus.fabric.rest_request import Operation, Unsendable
from emcp_bus.registry.capability import Capability
from tests.support.fabrics import Through

LIST, OBJECT = ["a", "b"], {"R": 1, "G": 2}


def capability(route="GET /x", arguments=("v",), layout=None, **fields):
    method, path = route.split()
    writes = method not in ("GET", "HEAD")
    manifest = Manifest(
        name="api.op",
        version="1.0.0",
        owner="o",
        risk_tier="R2" if writes else "R1",
        backend={"service": "it", "method": method, "path": path},
        **{"side_effects": writes} | fields,
    )
    properties = {name: {"properties": {"R": {}, "G": {}}} for name in arguments}
    definition = {"inputSchema": {"properties": properties}, "_meta": {"emcp/rest": layout or {}}}
    return Capability(manifest, definition)


def request_for(value, location, **parameter):
    route = "GET /x/{v}" if location == "path" else "GET /x"
    layout = {"parameters": {"v": {"in": location, **parameter}}}
    return Operation(capability(route, layout=layout)).request({"v": value})


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected"),
    [
        ("path", "simple", False, "/a /a,b /R,1,G,2"),
        ("path", "simple", True, "/a /a,b /R=1,G=2"),
        ("path", "label", False, "/.a /.a,b /.R,1,G,2"),
        ("path", "label", True, "/.a /.a.b /.R=1.G=2"),
        ("path", "matrix", False, "/;v=a /;v=a,b /;v=R,1,G,2"),
        ("path", "matrix", True, "/;v=a /;v=a;v=b /;R=1;G=2"),
        ("query", "form", False, "?v=a ?v=a,b ?v=R,1,G,2"),
        ("query", "form", None, "?v=a ?v=a&v=b ?R=1&G=2"),
        ("query", "spaceDelimited", None, "?v=a ?v=a%20b ?v=R%201%20G%202"),
        ("query", "pipeDelimited", None, "?v=a ?v=a%7Cb ?v=R%7C1%7CG%7C2"),
        ("query", "deepObject", True, "?v=a ?v%5B0%5D=a&v%5B1%5D=b ?v%5BR%5D=1&v%5BG%5D=2"),
    ],
)
def test_each_style_writes_text_lists_and_objects(location, style, explode, expected):
    requests = (request_for(v, location, style=style, explode=explode) for v in ("a", LIST, OBJECT))

    assert " ".join(request.target.removeprefix("/x") for request in requests) == expected


def test_headers_cookies_and_json_values():
    assert request_for(OBJECT, "header", name="X-V", explode=True).headers == {"X-V": "R=1,G=2"}
    assert request_for("a; admin=1", "cookie").headers == {"Cookie": "v=a%3B%20admin%3D1"}
    assert unquote(request_for(OBJECT, "query", json=True).target) == '/x?v={"R":1,"G":2}'
    assert request_for("a/b", "path", slashes=True).target == "/x/a%2Fb"


def test_numbers_are_exact_and_null_is_left_out():
    values = [9007199254740993, Decimal("1E+3"), Decimal("0.10"), True, Decimal("1E+999999")]

    target = request_for(values, "query", explode=False).target

    assert target == "/x?v=9007199254740993,1000,0.10,true,1E%2B999999"
    assert request_for(None, "query").target == "/x"


@pytest.mark.parametrize(
    ("value", "location", "parameter"),
    [
        *(
            (v, "path", {})
            for v in ("../admin", "..", ".", "", "a/b", "a\\b", "..;", "a\0", [], None)
        ),
        (".", "path", {"style": "label"}),
        ("a/../b", "path", {"slashes": True}),
        ("a\r\nX-Admin: 1", "header", {}),
        (["a,b"], "header", {}),
        ({"admin": True}, "query", {}),
        ({"admin": True}, "path", {"style": "matrix", "explode": True}),
        ({"k" * 9000: [0] * 9000}, "query", {"style": "deepObject"}),
        ({"a][b": 1}, "query", {"style": "deepObject"}),
        (["a|b"], "query", {"style": "pipeDelimited"}),
        ([["nested"]], "query", {}),
    ],
)
def test_a_value_that_would_be_more_than_data_is_refused(value, location, parameter):
    with pytest.raises(Unsendable):
        request_for(value, location, **parameter)


def form_of(body, media_type=FORM):
    fields = {"to": {"explode": True}, "cc": {"explode": True}, "deep": {"style": "deepObject"}}
    tool = capability("POST /x", [], {"body": media_type, "fields": fields})
    place = {"$ref": "#/$defs/Place"}
    tool.definition["inputSchema"] = {
        "properties": {"body": {"properties": {"amount": {}, "to": place, "cc": place}}},
        "$defs": {"Place": {"properties": {"city": {}, "amount": {}}}},
    }
    return Operation(tool).request({"body": body}).body


@pytest.mark.parametrize(
    "body",
    [
        {"amount": 1, "to": {"amount": 999}},
        {"to": {"admin": True}},
        {"to": {"city": "checked"}, "cc": {"city": "other"}},
        {"to": {"city": "checked"}, "City": "other"},
        {"deep": {"city": "checked"}, "deep[city]": "other"},
    ],
)
def test_one_field_of_a_form_cannot_pose_as_another(body):
    assert form_of({"amount": 1, "to": {"city": "A"}, "t[]": 2}) == b"amount=1&city=A&t%5B%5D=2"
    with pytest.raises(Unsendable):
        form_of(body)


@pytest.mark.parametrize("media_type", [FORM, MULTIPART])
def test_a_small_argument_cannot_grow_into_a_huge_form(media_type):
    with pytest.raises(Unsendable, match="larger than"):
        form_of({"k" * 10_000: [0] * 10_000}, media_type)


def test_whatever_is_sent_is_one_segment_and_one_parameter():
    operation = Operation(capability("GET /a/{p}/z", ("p", "q")))
    pieces = [*"/\\?#&=%;+ .@:\r\né", "..", "%2e", "%2F", "a", "b"]
    generator, sent = random.Random(7), 0
    for _ in range(2000):
        p, q = ("".join(generator.choices(pieces, k=generator.randint(1, 4))) for _ in range(2))
        try:
            path, query = operation.request({"p": p, "q": q}).target.split("?")
        except Unsendable:
            continue
        sent += 1
        assert unquote(path).split("/") == ["", "a", p, "z"]
        assert p not in (".", "..")
        assert parse_qsl(query) == [("q", q)]
    assert sent > 500


class Api:
    """Gives the queued replies in turn, and then an empty one."""

    def __init__(self):
        self.replies, self.requests = [], []

    async def handle(self, request):
        form = request.content_type in (FORM, MULTIPART)
        body = list((await request.post()).items()) if form else await request.read()
        self.requests.append((request.method, request.raw_path, request.headers, body))
        reply = self.replies.pop(0) if self.replies else web.Response(status=204)
        if reply == "hang up":
            request.transport.abort()
            return web.Response()
        return reply

    async def call(self, *replies, of=None, **arguments):
        self.replies = list(replies)
        return await self.through.call("op", arguments, capability=of or capability())


@pytest.fixture
async def api(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "s3cret")
    monkeypatch.setattr("emcp_bus.fabric.rest._FIRST_PAUSE", 0.001)
    api = Api()
    async with RawTestServer(api.handle) as server:
        api.origin = f"http://127.0.0.1:{server.port}"
        api.through = Through(
            {"result_size": 100_000},
            type="rest",
            url=f"{api.origin}/v2/?version=1",
            credential_mode="service_account",
            service_account_token_env_var="API_TOKEN",
        )
        yield api
        await api.through.fabric.close()


def reply(status=200, body=b"", media_type=None, **headers):
    if media_type:
        headers["Content-Type"] = media_type
    return web.Response(status=status, body=body, headers=headers)


async def test_a_request_has_the_base_address_the_credential_and_an_exact_body(api):
    tool = capability("POST /pay/{id}", ("id", "v", "body"))

    await api.call(of=tool, id="a?b=c", v="x&y", body={"sum": Decimal("9007199254740993.10")})

    ((method, target, headers, body),) = api.requests
    assert (method, target) == ("POST", "/v2/pay/a%3Fb%3Dc?v=x%26y&version=1")
    assert (headers["Authorization"], headers["Content-Type"]) == (
        "Bearer s3cret",
        "application/json",
    )
    assert body == b'{"sum":9007199254740993.10}'


@pytest.mark.parametrize("media_type", [FORM, MULTIPART])
async def test_a_form_arrives_as_its_fields(api, media_type):
    tool = capability("POST /x", ["body"], {"body": media_type})

    await api.call(of=tool, body={"a": "é&b=\r\n--", "n": [1, 2], "o": {"k": 1}, "none": None})

    fields = [(k, v if isinstance(v, str) else v.decode()) for k, v in api.requests[0][3]]
    assert fields == [("a", "é&b=\r\n--"), ("n", "1"), ("n", "2"), ("o", '{"k":1}')]


async def test_a_refused_argument_is_a_tool_error_and_nothing_is_sent(api):
    result = await api.call(of=capability("GET /x/{v}"), v="../admin")

    assert result["isError"]
    assert "v is one part of the path" in result["content"][0]["text"]
    assert api.requests == []


def text(value):
    return [{"type": "text", "text": value}]


@pytest.mark.parametrize(
    ("status", "body", "media_type", "expected"),
    [
        (204, b"", "application/json", {"content": []}),
        (
            200,
            b'\xef\xbb\xbf{"n":\n9007199254740993}',
            "application/vnd.api+json",
            {"content": text('{"n":\n9007199254740993}'), "structuredContent": {"n": 2**53 + 1}},
        ),
        (200, b"[1]", "application/json", {"content": text("[1]"), "structuredContent": [1]}),
        (200, b'1,"x":2', "application/json", {"content": text('1,"x":2')}),
        (200, "ação".encode("latin-1"), "text/csv; charset=latin-1", {"content": text("ação")}),
        (
            200,
            b"\x89PNG",
            "image/png",
            {"content": [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]},
        ),
    ],
)
async def test_a_reply_becomes_a_result(api, status, body, media_type, expected):
    assert await api.call(reply(status, body, media_type)) == expected


async def test_other_binary_replies_are_embedded_and_bounded(api):
    result = await api.call(reply(200, b"%PDF\xff", "application/pdf"))
    assert base64.b64decode(result["content"][0]["resource"]["blob"]) == b"%PDF\xff"

    with pytest.raises(BackendError, match="large"):
        await api.call(reply(200, b"x" * 100_001, "application/pdf"))


async def test_a_client_error_tells_the_model_why_without_the_credential(api):
    result = await api.call(reply(422, b'{"why": "no", "sent": "s3cret"}', "application/json"))

    assert result["isError"]
    assert "HTTP 422" in result["content"][0]["text"]
    assert result["content"][1]["text"] == '{"why": "no", "sent": "[redacted]"}'


@pytest.mark.parametrize("status", [302, 307, 401, 403, 500])
async def test_redirects_and_the_backends_own_failures_are_neither_followed_nor_shown(api, status):
    with pytest.raises(BackendError) as caught:
        await api.call(reply(status, b"inner", "text/plain", Location="/elsewhere"))

    assert "inner" not in caught.value.message
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("route", "fields", "failure", "attempts"),
    [
        ("GET /x", {}, (503, None), 3),
        ("GET /x", {}, "hang up", 3),
        ("GET /x", {}, (429, "3600"), 1),
        ("GET /x", {}, (429, "Fri, 01 Jan 2100 00:00:00 GMT"), 1),
        ("POST /x", {}, (429, "0"), 1),
        ("POST /x", {}, "hang up", 1),
        ("POST /x", {"side_effects": False, "idempotent": True}, (502, None), 3),
        ("PUT /x", {"idempotent": True}, (503, "0"), 3),
        ("PUT /x", {"idempotent": True}, (504, None), 1),
        ("PUT /x", {"idempotent": True}, "hang up", 1),
    ],
)
async def test_only_what_is_safe_to_repeat_is_retried(api, route, fields, failure, attempts):
    def failing():
        if failure == "hang up":
            return failure
        return reply(failure[0], **{"Retry-After": failure[1]} if failure[1] else {})

    with pytest.raises(BackendError):
        await api.call(*(failing() for _ in range(5)), of=capability(route, **fields))

    assert len(api.requests) == attempts


async def test_a_retry_waits_as_long_as_it_is_asked_to(api, monkeypatch):
    pauses = []

    async def note(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("emcp_bus.fabric.rest.sleep", note)

    result = await api.call(reply(429, **{"Retry-After": "7"}), reply(200, b"ok", "text/plain"))

    assert (result, pauses) == ({"content": text("ok")}, [7])


async def test_an_argument_cannot_replace_a_parameter_of_the_backends_url(api):
    tool = capability(arguments=["Version"])

    assert (await api.call(of=tool, Version=2))["isError"]
    await api.call(of=tool, Version=1)

    assert [target for _, target, _, _ in api.requests] == ["/v2/x?version=1"]


async def test_a_key_in_the_url_comes_from_the_environment_and_is_never_shown(api, monkeypatch):
    settings = {"type": "rest", "url": f"{api.origin}/v2?key=$(KEY)", "env_from": ["KEY"]}
    api.through.configure(**settings)
    with pytest.raises(BackendError, match="not set"):
        await api.call()
    monkeypatch.setenv("KEY", "hu/sh")
    api.through.configure(**settings, timeout="9s")

    result = await api.call(reply(404, rb"no hu/sh, hu%2Fsh or hu\/sh", "text/plain"))

    assert [target for _, target, _, _ in api.requests] == ["/v2/x?key=hu/sh"]
    assert result["content"][1]["text"] == "no [redacted], [redacted] or [redacted]"


def operation_taking(schema):
    page = {"allOf": [{"$ref": "#/$defs/Page"}, {"properties": {"limit": {}}}]}
    definition = {"inputSchema": {"properties": {"v": schema}, "$defs": {"Page": page}}}
    return Operation(Capability(capability().manifest, definition))


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_an_objects_keys_may_be_declared_by_what_it_is_composed_of(keyword):
    operation = operation_taking({keyword: [{"$ref": "#/$defs/Page"}]})

    assert operation.request({"v": {"limit": 1}}).target == "/x?limit=1"
    with pytest.raises(Unsendable, match="cannot have the key admin"):
        operation.request({"v": {"admin": 1}})


@pytest.mark.parametrize(("kind", "sent"), [("integer", "3"), ("number", "3.0")])
def test_an_integer_is_sent_without_a_fraction(kind, sent):
    assert operation_taking({"type": kind}).request({"v": Decimal("3.0")}).target == f"/x?v={sent}"


def test_each_object_of_a_list_in_a_multipart_form_is_marked_as_json():
    operation = Operation(capability("POST /x", ["body"], {"body": MULTIPART}))

    body = operation.request({"body": {"lines": [OBJECT, OBJECT]}}).body

    assert body.count(b"Content-Type: application/json") == 2


@pytest.mark.parametrize("last", [429, 401])
async def test_a_call_may_have_run_if_any_of_its_attempts_may(api, last):
    with pytest.raises(BackendError) as caught:
        await api.call(reply(504), reply(429), reply(last))

    assert (len(api.requests), caught.value.may_have_run) == (3, True)


@pytest.mark.parametrize("location", ["path", "header", "query"])
def test_more_items_than_any_request_could_hold_are_refused_unread(location):
    with pytest.raises(Unsendable, match="too many items"):
        request_for([0] * 600_000, location)


def test_pairs_that_repeat_the_urls_own_count_toward_the_limit():
    tool = capability(layout={"parameters": {"v": {"in": "query", "style": "deepObject"}}})

    with pytest.raises(Unsendable, match="larger than 1 MiB"):
        Operation(tool, URL("/?v=1")).request({"v": {"k" * 9000: [1] * 9000}})
