"""npm's server-everything behind the bus, beside a backend that is dead from the start."""

import pytest

from tests.support import NOWHERE, RunningBus, free_port, wait_until, write_files
from tests.support.everything import everything_over_http
from tests.support.sdk import ERAS, sdk_client

CONFIG = {
    "bus.yaml": """
        environment: ci
        issuers: [{name: local, builtin: true}]
        definition_check_interval: 1s
    """,
    "backends/all.yaml": """
        - {name: everything, url: "${EVERYTHING_URL}"}
        - {name: late, url: "${LATE_URL}"}
    """,
    "capabilities/all.yaml": """
        defaults:
          {version: 1.0.0, owner: tests, risk_tier: R1, side_effects: false, entitlements: [Maths]}
        items:
          - {name: maths.sum, backend: {service: everything, tool: get-sum}}
          - {name: maths.weather, backend: {service: everything, tool: get-structured-content}}
          - {name: admin.environment, backend: {service: everything, tool: get-env}}
          - {name: late.reviewed, backend: {service: late, tool: get-tiny-image}}
          - {name: late.unpinned, backend: {service: late, tool: echo}}
    """,
    "definitions/late.json": {
        "tool": {"get-tiny-image": {"name": "get-tiny-image", "inputSchema": {"type": "object"}}}
    },
    "profiles/maths.yaml": """
        {name: Maths, owner: tests, risk_ceiling: R1, allowed_tools: ["maths.*", "late.*"]}
    """,
    "clients/all.yaml": """
        - {client_id: agent, profile: Maths}
        - {client_id: host, profile: Maths, tool_names: underscore}
    """,
}


@pytest.fixture(scope="module")
def everything():
    with everything_over_http() as url:
        yield url


def bus_over(everything, folder, late):
    env = {"EVERYTHING_URL": everything, "LATE_URL": f"{late}/mcp"}
    return RunningBus(write_files(folder, CONFIG), env)


@pytest.fixture(scope="module")
def bus(everything, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bus")
    with bus_over(everything, folder, NOWHERE) as running:
        wait_until(lambda: "maths.sum" in running.tools("agent"), "the definitions to be pinned")
        yield running


@pytest.mark.parametrize("era", ERAS)
async def test_an_official_client_sees_and_calls_only_what_it_is_entitled_to(bus, everything, era):
    place = {"location": "Chicago"}
    async with sdk_client(everything, era="legacy") as direct:
        offered = {tool.name: tool for tool in (await direct.list_tools()).tools}
        weather = await direct.call_tool("get-structured-content", place)

    async with sdk_client(bus.url, bus.token("agent"), era) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        total = await client.call_tool(
            "maths.sum", {"a": 2, "b": 40}, meta={"emcp/decision-id": era}
        )
        relayed = await client.call_tool("maths.weather", place)
        hidden = [
            await client.call_tool(n, {}) for n in ("admin.environment", "get-env", "get-sum")
        ]

    assert listed.keys() == {"maths.sum", "maths.weather", "late.reviewed"}
    assert listed["maths.sum"].input_schema == offered["get-sum"].input_schema
    assert listed["maths.sum"].description == offered["get-sum"].description
    assert "42" in total.content[0].text
    assert (relayed.content, relayed.structured_content) == (
        weather.content,
        weather.structured_content,
    )
    assert all("NOT_IN_ENTITLEMENT" in result.content[0].text for result in hidden)
    assert bus.wait_for_events("tool_call_completed", decision_id=era)[0]["tool"] == "maths.sum"


def test_a_host_that_allows_no_dots_gets_underscores(bus):
    assert "maths_sum" in bus.tools("host")
    assert "3" in bus.call("host", "maths_sum", {"a": 1, "b": 2}).text


def test_arguments_are_held_to_the_pinned_schema(bus):
    assert bus.call("agent", "maths.sum", {"a": "one", "b": 2}).verdict == "INVALID_ARGUMENTS"


def test_a_dead_backend_fails_only_its_own_tools(bus):
    assert bus.call("agent", "late.reviewed").text.startswith("Backend error:")
    assert bus.call("agent", "late.unpinned", {"message": "hi"}).verdict == "NOT_IN_ENTITLEMENT"
    assert bus.call("agent", "maths.sum", {"a": 1, "b": 2}).ok


def test_a_backend_that_starts_after_the_bus_is_picked_up(everything, tmp_path):
    port = free_port()
    with bus_over(everything, tmp_path, f"http://127.0.0.1:{port}") as bus:
        assert "late.unpinned" not in bus.tools("agent")

        with everything_over_http(port):
            wait_until(lambda: "late.unpinned" in bus.tools("agent"), "its tool to be pinned")
            assert "hi" in bus.call("agent", "late.unpinned", {"message": "hi"}).text
