"""The example's servers, called directly, and the files that describe them."""

import httpx2
import pytest

from emcp_bus.config.definitions import format_definitions
from emcp_bus.config.loader import load_folder
from emcp_bus.demo.backends import build_app, build_domains
from emcp_bus.demo.client import send
from emcp_bus.demo.company import EXAMPLE_CONFIG
from emcp_bus.demo.records import seeded_records
from tests.support import serve_asgi

DOMAINS = list(build_domains(seeded_records()))


class Servers:
    def __init__(self, url, http, records):
        self.url, self.http, self.records = url, http, records

    def list(self, domain):
        return send(self.http, f"{self.url}/{domain}/mcp", None, "tools/list").result["tools"]

    def call(self, tool, **arguments):
        url = f"{self.url}/{tool.split('.')[0]}/mcp"
        return send(self.http, url, None, "tools/call", {"name": tool, "arguments": arguments})


@pytest.fixture(scope="module")
def servers():
    records = seeded_records()
    app = build_app(build_domains(records), guard=lambda name, app: app)
    with serve_asgi(app) as url, httpx2.Client(trust_env=False, timeout=60) as http:
        yield Servers(url, http, records)


@pytest.mark.parametrize("domain", DOMAINS)
def test_the_shipped_definitions_are_what_the_servers_list(servers, domain):
    listed = format_definitions({"tool": {tool["name"]: tool for tool in servers.list(domain)}})

    assert (EXAMPLE_CONFIG / "definitions" / f"{domain}.json").read_text() == listed


@pytest.mark.parametrize("domain", DOMAINS)
def test_every_tool_has_a_manifest_that_is_honest_about_side_effects(servers, domain):
    manifests = load_folder(EXAMPLE_CONFIG).capabilities.values()

    assert {m.name: m.side_effects for m in manifests if m.backend.service == domain} == {
        tool["name"]: not tool["annotations"]["readOnlyHint"] for tool in servers.list(domain)
    }


def test_an_order_raises_an_invoice_that_can_be_paid_once(servers):
    order = servers.call("sales.order.create", customer_id="C-1002", product="starter").data
    invoice = {key: order[key] for key in ("invoice_id", "amount", "region")}
    draft = servers.call("finance.payment.create", **invoice, reference="Order").data
    payment = {"payment_id": draft["payment_id"], "amount": 90}

    assert servers.call("finance.payment.execute", **payment).data["status"] == "executed"
    assert "already been executed" in servers.call("finance.payment.execute", **payment).text
    assert servers.call("finance.invoice.get", invoice_id=order["invoice_id"]).data["paid"] == 90
    assert servers.records.ran("finance.payment.execute", **payment) == [payment, payment]


def test_a_payment_is_not_executed_under_another_amount(servers):
    reply = servers.call("finance.payment.execute", payment_id="PAY-3003", amount=1)

    assert "not the amount of PAY-3003" in reply.text
    assert servers.records.payments["PAY-3003"]["status"] == "draft"


def test_a_payment_is_not_drafted_under_another_region(servers):
    draft = {"invoice_id": "INV-2002", "amount": 1, "region": "BR-SP", "reference": "x"}

    assert "not the region of INV-2002" in servers.call("finance.payment.create", **draft).text


def test_an_unknown_id_is_answered_with_an_example_of_one(servers):
    assert "Ids look like C-1001" in servers.call("sales.customer.get", customer_id="7").text
