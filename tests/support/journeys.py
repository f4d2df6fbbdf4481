"""The example's journeys, with a stand-in for the gateway that answers as it is told to."""

from datetime import UTC, datetime, timedelta

from emcp_bus.agent_runtime import AgentDispatcher, DispatchResult, NBADecision
from emcp_bus.agent_runtime.gateway_client import Listing, Tool
from emcp_bus.demo.company import EXAMPLE_CONFIG
from emcp_bus.orchestrator import load_settings, read_subjects
from emcp_bus.profile_intelligence import Pseudonymizer, RuleBasedProfileProvider

SETTINGS = load_settings(EXAMPLE_CONFIG)
SUBJECTS_FILE = EXAMPLE_CONFIG / "orchestrator" / "subjects.csv"
SUBJECTS = read_subjects(SUBJECTS_FILE, SETTINGS.profiles)
KEY = b"a key that only the tests use"

PAY, BILL = "finance.payment.execute", "finance.payment.create"
ORDER, QUOTE = "sales.order.create", "sales.quote.create"
CLIENTS = {"sales_agent": "sales-write-agent", "finance_agent": "finance-payments-agent"}


def example_profiles(subjects=SUBJECTS):
    return RuleBasedProfileProvider(SETTINGS.profiles, subjects, Pseudonymizer(KEY))


def decision(action=PAY, agent="finance_agent", **fields):
    known = {
        "decision_id": "d-1",
        "capability_version": "1.0.0",
        "subject_ref": "subject:1",
        "channel": "chat",
        "expires_at": datetime.now(UTC) + timedelta(minutes=5),
    }
    return NBADecision(action=action, agent=agent, **known | fields)


def denied(reason_code="TRANSACTION_POLICY_DENIED", **fields):
    return {"status": "denied", "reason_code": reason_code, **fields}


HELD = denied("REQUIRE_APPROVAL:APPROVAL_THRESHOLD_EXCEEDED:a-1", approval_id="a-1")


class StandInGateway:
    """`answers[action]` lists the fields of its next results, or errors to raise; then all pass."""

    def __init__(self):
        self.menus = {"sales_agent": [ORDER, QUOTE], "finance_agent": [PAY, BILL]}
        self.answers = {}
        self.calls = []
        self.events = []
        self.dispatcher = AgentDispatcher("http://127.0.0.1/mcp", None)
        self.dispatcher.gateway = self

    @property
    def actions(self):
        return [call["action"] for call in self.calls]

    def recent_tools(self, agent):
        return None

    async def list_tools(self, agent):
        return Listing("e-1", {name: _tool(name) for name in self.menus[agent]})

    async def call_tool(self, agent, action, arguments, *, decision_id, idempotency_key):
        self.calls.append(
            {"agent": agent, "action": action, "arguments": arguments, "key": idempotency_key}
        )
        fields = (self.answers.get(action) or [{"status": "allowed"}]).pop(0)
        if isinstance(fields, BaseException):
            raise fields
        return DispatchResult(decision_id=decision_id, action=action, **fields)

    async def report(self, agent, events):
        self.events += [event | {"reported_by": agent} for event in events]


def _tool(name):
    capability = {
        "name": name,
        "version": "1.0.0",
        "risk_tier": "R2",
        "side_effects": True,
        "data_classification": ["restricted" if name == PAY else "internal"],
    }
    return Tool(name, "", {}, capability)
