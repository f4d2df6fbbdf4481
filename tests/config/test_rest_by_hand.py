import pytest

from emcp_bus.config.loader import load_folder
from emcp_bus.fabric.rest_request import Operation, Unsendable
from emcp_bus.registry.capability import Capability
from tests.support import NOWHERE, write_files
from tests.support.commands import emcp, starter


def written(folder, route, kind="rest"):
    starter(folder)
    backend = {"name": "api", "type": kind, "url": NOWHERE}
    manifest = f"""
        {{name: api.find, version: 1.0.0, owner: o, risk_tier: R1, side_effects: false,
         backend: {{service: api, {route}}}}}"""
    write_files(folder, {"backends/api.yaml": backend, "capabilities/find.yaml": manifest})
    return folder


def test_only_the_named_query_parameters_are_sent(tmp_path):
    route = "method: GET, path: '/a/{id}', query: [status, limit, all]"
    configuration = load_folder(written(tmp_path / "bus", route))
    manifest = configuration.capabilities["api.find"]
    operation = Operation(Capability(manifest, configuration.definition_of(manifest)))

    request = operation.request({"id": 1, "status": "a&b=c", "all": True})

    assert request.target == "/a/1?status=a%26b%3Dc&all=true"
    with pytest.raises(Unsendable, match="admin is not a parameter"):
        operation.request({"id": 1, "admin": True})


@pytest.mark.parametrize(
    ("route", "kind", "words"),
    [
        ("method: GET, path: '/a/{id}', query: [id]", "rest", "differ on id"),
        ("method: GET, path: /a, query: [body]", "rest", "differ on body"),
        ("method: GET, path: '/a?b={b}'", "rest", "in backend.query"),
        ("query: [a]", "mcp", "backend.query does not fit"),
    ],
)
def test_a_query_that_could_not_be_sent_is_refused(tmp_path, route, kind, words):
    assert words in emcp("check", folder=written(tmp_path / "bus", route, kind), status=1)


def test_a_tool_does_not_gain_the_query_of_another_on_the_same_route(tmp_path):
    folder = written(tmp_path / "bus", "method: GET, path: /a, query: [all]")
    first = (folder / "capabilities/find.yaml").read_text()
    second = first.replace("api.find", "api.plain").replace(", query: [all]", "")
    write_files(folder, {"capabilities/plain.yaml": second})

    assert "api.plain: api.find has this route with another query" in emcp(
        "check", folder=folder, status=1
    )
