"""The CPU of commands: to start, and on a small and a ten times larger input."""

import json
import re
from functools import partial

from bench import history, machine, tools
from bench.findings import Finding
from bench.folder import write_config
from emcp_bus.control.stores import store_of
from emcp_bus.errors import BusError
from tests.support import RunningBus, write_files
from tests.support.folders import replace_in

LEAST, SMALL, LARGE = 10, 400, 4000
"""Capabilities. The least input shows what a command takes to start."""
EVENTS_A_CAPABILITY = 30
REPEATS = {LEAST: 3, SMALL: 2, LARGE: 2}
"""Of which the quickest counts: the shorter a run, the more noise moves the ratio."""
ARGUMENTS = json.dumps(tools.ARGUMENTS)
WITHOUT_INPUT = {
    "--help": "Commands",
    "revisions": "REVISION",
    "revocations": "revoked",
    "approvals list": "waiting",
    "audit tail": "bench",
}
"""Each with a pattern that a right answer holds."""


def commands(rig):
    bus = rig.running(rig.bus())
    models = history.record_models(bus, rig.issuer.token())
    bus.process.stop()
    for command, expected in WITHOUT_INPUT.items():
        took = _cpu(bus, command.split(), expected, REPEATS[LEAST])
        yield Finding(f"emcp {command}: CPU to start", took, " s")
    least, small, large = (dict(_timings(rig, models, size)) for size in REPEATS)
    for name, start_up in least.items():
        growth = (large[name] - start_up) / max(small[name] - start_up, 0.01)
        yield Finding(f"emcp {name}: CPU to start", start_up, " s")
        yield Finding(f"emcp {name}: CPU on the large input", large[name], " s")
        yield Finding(f"emcp {name}: large over small, less start-up", growth, "x", at_most=15)


def _timings(rig, models, size):
    backend, clients = rig.backend(size), size // 5
    sizes = {"tool_count": size, "client_count": clients}
    bus = RunningBus(write_config(rig.new_folder(), rig.issuer, {"url": backend.url}, **sizes))
    bus.emcp("apply")
    with store_of(bus.folder) as store:
        history.fill(store, models, size * EVENTS_A_CAPABILITY, **sizes)
    cpu = partial(_cpu, bus, repeats=REPEATS[size])
    yield "check", cpu(["check"], f"OK: 1 backend, {size:,} capabilities")
    yield "registry list", cpu(["registry", "list"], f"bench.other{size - 6} ")
    call = ["--client", "client1", "--tool", "bench.write", "--args", ARGUMENTS]
    yield "explain", cpu(["explain", *call], "ALLOW")
    yield "audit export", cpu(["audit", "export"], "tool_call_completed")
    yield "audit verify", cpu(["audit", "verify"], "Intact")
    replace_in(bus.folder / "profiles/all.yaml", "100000,", "10,")
    yield "plan", cpu(["plan"], "TRANSACTION_POLICY_DENIED")

    empty = RunningBus(rig.new_folder())
    empty.emcp("init")
    api = write_files(rig.new_folder(), {"api.json": _description(size)}) / "api.json"
    for kind, source in (("mcp", backend.url), ("openapi", api)):
        command = ["import", kind, source, "--name", "new", "--owner", "bench", "--dry-run"]
        yield f"import {kind}", _cpu(empty, command, rf"other{size - 6}\b", REPEATS[size])


def _description(size):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Order"}}}}
    operation = {"requestBody": body, "responses": {"200": {"description": "Done", **body}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Bench", "version": "1"},
        "servers": [{"url": "https://api.example.com"}],
        "components": {"schemas": {"Order": tools.SCHEMA}},
        "paths": {
            f"/{name}": {"post": {"operationId": name, **operation}}
            for name in tools.tool_names(size)
        },
    }


def _cpu(bus, command, expected, repeats):
    runs = [machine.with_cpu_of_children(bus.emcp, *command) for _ in range(repeats)]
    for done, _ in runs:
        if not re.search(expected, done.stdout):
            raise BusError(f"`emcp {command[0]}` printed no {expected!r}:\n{done.stdout[:2000]}")
    return min(cpu for _, cpu in runs)


SCENARIOS = (commands,)
