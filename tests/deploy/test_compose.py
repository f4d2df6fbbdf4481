"""No container runs here. The file is read by Compose, and its commands are run as processes."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2

from emcp_bus.demo.client import send
from tests.support import Process, counterparts, free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
PROGRAMS = Path(sys.executable).parent


def test_only_the_bus_and_the_identity_provider_publish_ports(compose):
    ports = {name: each["ports"] for name, each in compose["services"].items() if "ports" in each}
    assert ports.keys() == {"bus", "keycloak"}
    assert {port["host_ip"] for each in ports.values() for port in each} == {"127.0.0.1"}


def test_what_stands_behind_the_bus_shares_a_closed_network_with_it_alone(compose):
    def members(network):
        return {name for name, each in compose["services"].items() if network in each["networks"]}

    assert members("agents") == members("edge") == {"bus", "keycloak"}
    for name in ("servers", "postgres", "opa", "jaeger"):
        (network,) = compose["services"][name]["networks"]
        assert members(network) == {"bus", name}
    open_networks = {name for name, each in compose["networks"].items() if not each.get("internal")}
    assert open_networks == {"edge"}


def test_no_container_has_privileges_and_ours_is_not_root(compose):
    assert all(service["cap_drop"] == ["ALL"] for service in compose["services"].values())
    last_stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert re.findall(r"^USER (.*)", last_stage, re.MULTILINE) == ["10001:10001"]


def test_secrets_are_private_and_never_overwritten(tmp_path):
    def make():
        return subprocess.run([DEPLOY / "make-env"], cwd=tmp_path, capture_output=True).returncode

    assert make() == 0
    first = (tmp_path / ".env").read_text()
    assert make() != 0
    assert (tmp_path / ".env").read_text() == first
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


def test_the_containers_commands_serve_the_example_company(
    compose, keycloak, postgres_url, tmp_path
):
    services, folder = compose["services"], tmp_path / "etc"
    port, admin_port, servers_port, opa_port = (free_port() for _ in range(4))
    here = {
        "http://keycloak.localhost:8080": keycloak.url,
        "servers:8701": f"127.0.0.1:{servers_port}",
        "opa:8181": f"127.0.0.1:{opa_port}",
        "\nopa:\n": "\nopa:\n  timeout: 20s\n",
        "--port=8701": f"--port={servers_port}",
        ":8181": f":{opa_port}",
        "0.0.0.0": "127.0.0.1",
        "bus-admin": "127.0.0.1",
        "/policy": services["opa"]["volumes"][0]["source"],
    }

    def local(text):
        return re.sub("|".join(map(re.escape, here)), lambda found: here[found[0]], text)

    folder.mkdir()
    for volume in services["bus"]["volumes"]:
        copy = shutil.copytree if Path(volume["source"]).is_dir() else shutil.copy
        copy(volume["source"], folder / Path(volume["target"]).relative_to("/etc/emcp"))
    env = services["bus"]["environment"] | {
        "EMCP_CONFIG": str(folder),
        "EMCP_DATABASE_URL": postgres_url,
        "OTEL_EXPORTER_OTLP_ENDPOINT": "",
    }
    subprocess.run([PROGRAMS / "emcp", "check"], env=env, check=True)
    for path in folder.rglob("*.yaml"):
        path.write_text(local(path.read_text()))
    opa, servers, bus = ([*map(local, services[n]["command"])] for n in ("opa", "servers", "bus"))
    bus += [f"--port={port}", f"--admin-port={admin_port}"]

    with ExitStack() as stack, httpx2.Client(trust_env=False, timeout=60) as http:
        start = stack.enter_context
        start(Process([counterparts.opa(), *opa])).wait_for_port(opa_port)
        servers = Process([PROGRAMS / servers[0], *servers[1:]], services["servers"]["environment"])
        start(servers).wait_for_port(servers_port)
        running = start(Process([PROGRAMS / bus[0], *bus[1:]], env))
        running.wait_until(lambda: "Serving MCP" in running.output)

        def order(seats):
            arguments = {"customer_id": "C-1001", "product": "starter", "seats": seats}
            params = {"name": "sales.order.create", "arguments": arguments}
            token = keycloak.token("sales-write-agent")
            return send(http, f"http://127.0.0.1:{port}/mcp", token, "tools/call", params).verdict

        assert order(2) == "OK"
        assert order(501) == "REQUIRE_APPROVAL:OPA_REQUIRES_APPROVAL"
        assert http.post(f"http://127.0.0.1:{servers_port}/sales/mcp").status_code == 401
