"""The pages of the docs that are followed against the example company."""

import pytest

from tests.support.scripted_model import calls, scripted_model
from tests.support.walkthrough import follow


@pytest.fixture
def in_another_terminal(company, monkeypatch):
    monkeypatch.setenv("EMCP_CONFIG", str(company.folder))
    monkeypatch.setenv("EMCP_URL", company.url)
    settings = {path: path.read_bytes() for path in company.folder.glob("orchestrator/*.yaml")}
    yield company.folder
    for path, content in settings.items():
        path.write_bytes(content)


def test_the_page_on_journeys(in_another_terminal):
    assert follow("journeys.md", in_another_terminal) == 6


def test_the_page_on_the_library(in_another_terminal):
    assert follow("library.md", in_another_terminal) == 2


def test_the_page_on_agents(company, in_another_terminal, monkeypatch):
    with scripted_model() as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        model.will_reply(calls("finance_invoice_get", {"invoice_id": "INV-2001"}), "2,500.")
        assert follow("agents.md", in_another_terminal) == 1
    # The page's agents.yaml has none of the agents that the example's rules name.
    (company.folder / "orchestrator" / "rules.yaml").write_text("[]")
    assert company.emcp("check").stdout.startswith("OK")


def test_the_pages_on_approvals_revocation_and_the_audit_log(company, monkeypatch, tmp_path):
    monkeypatch.setenv("EMCP_CONFIG", str(company.folder))
    payment = {"payment_id": "PAY-3002", "amount": 48000}
    held = company.call("finance-payments-agent", "finance.payment.execute", payment)
    shown_id = "01a2d61183f1489918aac9caa6a8020c"
    assert follow("approvals.md", tmp_path, {shown_id: held.approval_id}) == 2
    assert follow("governance.md", tmp_path) == 2
    assert follow("audit.md", tmp_path) == 3
