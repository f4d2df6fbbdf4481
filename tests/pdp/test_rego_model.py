"""deploy/opa/ is written apart from the engine, so that each can show up the other's faults."""

import subprocess
import time
from collections import Counter
from random import Random

import httpx2

from emcp_bus.config.clients import Client
from emcp_bus.control.opa_bundle import bundle_data
from emcp_bus.pdp.checks import Request
from emcp_bus.pdp.opa import opa_input
from emcp_bus.wire.json import encode
from tests.support import counterparts
from tests.support import generated_policies as generated
from tests.support.opa import MODEL, running_opa
from tests.support.policies import decide, snapshot_of

BATCH = """package batch

outcomes := [outcome |
	some call in input.calls
	outcome := data.emcp.decision.outcome with input as call with data.bus as input.bus
]
"""


def test_the_model_is_well_formed_and_passes_its_own_tests():
    for command in (
        ["check", "--strict"],
        ["fmt", "--fail", "--list"],
        ["test", "--fail-on-empty"],
    ):
        done = subprocess.run([counterparts.opa(), *command, MODEL], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_model_and_the_engine_agree_on_generated_calls(tmp_path):
    (tmp_path / "batch.rego").write_text(BATCH)
    seen = Counter()
    with (
        running_opa(MODEL, tmp_path) as (url, _),
        httpx2.Client(trust_env=False, timeout=60) as http,
    ):
        for seed in range(100):
            random = Random(seed)
            world = generated.world_from(random)
            snapshot = snapshot_of(*world)
            cases = [case_from(random, world[0], snapshot) for _ in range(50)]
            body = {"bus": bundle_data(snapshot.configuration), "calls": [c for c, _ in cases]}
            reply = http.post(
                f"{url}/v1/data/batch/outcomes?strict-builtin-errors=true",
                content=encode({"input": body}),
                timeout=60,
            )
            assert reply.status_code == 200, reply.text
            for (call, decision), outcome in zip(cases, reply.json()["result"], strict=True):
                assert outcome == decision.outcome, (seed, call, decision)
                seen[decision.reason] += 1
    assert len(seen) == 6, seen
    assert min(seen.values()) > 40, seen


def case_from(random, capabilities, snapshot):
    """The model's input, with none of the engine's facts in it, and the engine's decision."""
    caller, arguments = generated.caller_from(random), generated.arguments_from(random)
    menu = snapshot.menu_for(caller).by_name
    # Mostly entitled calls, since the rest all end at the first step.
    likely = [each for each in capabilities if each["name"] in menu] * 4
    tool = random.choice(capabilities + likely)
    evaluation = decide(snapshot, arguments, generated.name_for(caller, tool), caller=caller)
    manifest = snapshot.configuration.capabilities[tool["name"]]
    client = Client(client_id=caller.client_id, profile="not told")
    request = Request(caller, client, manifest, arguments, {}, {}, time.time())
    return opa_input(request), evaluation.decision
