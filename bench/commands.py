"""The CPU of commands: to start, and on a small and a ten times larger input."""

import json
import re
from typing import NamedTuple

from bench import history, machine, tools
from bench.findings import Finding
from bench.folder import write_config
from emcp_bus.control.stores import store_of
from emcp_bus.errors import BusError
from tests.support import RunningBus, write_files
from tests.support.folders import replace_in

SIZES = 10, 1000, 10_000
"""Capabilities. The least input shows what a command takes to start."""
EVENTS_A_CAPABILITY = 30
ROUNDS = 3
"""In each, the sizes take turns, so that a slow spell of the machine meets them all."""
ARGUMENTS = json.dumps(tools.ARGUMENTS)
WITHOUT_INPUT = {
    "--help": "Commands",
    "revisions": "REVISION",
    "revocations": "revoked",
    "approvals list": "waiting",
    "audit tail": "bench",
}
"""Each with a pattern that a right answer holds."""


class Run(NamedTuple):
    bus: RunningBus
    command: list
    expected: str

    def cpu(self):
        done, cpu = machine.with_cpu_of_children(self.bus.emcp, *self.command)
        if not re.search(self.expected, done.stdout):
            wanted = f"`emcp {self.command[0]}` printed no {self.expected!r}"
            raise BusError(f"{wanted}:\n{done.stdout[:2000]}")
        return cpu


def commands(rig):
    bus = rig.running(rig.bus())
    models = history.record_models(bus, rig.issuer.token())
    bus.process.stop()
    for command, expected in WITHOUT_INPUT.items():
        (took,) = _quickest([Run(bus, command.split(), expected)])
        yield Finding(f"emcp {command}: CPU to start", took, " s")
    for steps in zip(*(_steps(rig, models, size) for size in SIZES), strict=True):
        (name, *_), runs = zip(*steps, strict=True)
        start_up, small, large = _quickest(runs)
        growth = (large - start_up) / max(small - start_up, 0.01)
        yield Finding(f"emcp {name}: CPU to start", start_up, " s")
        yield Finding(f"emcp {name}: CPU on the large input", large, " s")
        yield Finding(f"emcp {name}: large over small, less start-up", growth, "x", at_most=15)


def _quickest(runs):
    rounds = [[run.cpu() for run in runs] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def _steps(rig, models, size):
    backend, clients = rig.backend(size), size // 5
    sizes = {"tool_count": size, "client_count": clients}
    bus = RunningBus(write_config(rig.new_folder(), rig.issuer, {"url": backend.url}, **sizes))
    bus.emcp("apply")
    with store_of(bus.folder) as store:
        history.fill(store, models, size * EVENTS_A_CAPABILITY, **sizes)
    yield "check", Run(bus, ["check"], f"OK: 1 backend, {size:,} capabilities")
    yield "registry list", Run(bus, ["registry", "list"], f"bench.other{size - 6} ")
    call = ["--client", "client1", "--tool", "bench.write", "--args", ARGUMENTS]
    yield "explain", Run(bus, ["explain", *call], "ALLOW")
    yield "audit export", Run(bus, ["audit", "export"], "tool_call_completed")
    yield "audit verify", Run(bus, ["audit", "verify"], "Intact")
    replace_in(bus.folder / "profiles/all.yaml", "100000,", "10,")
    yield "plan", Run(bus, ["plan"], "TRANSACTION_POLICY_DENIED")

    empty = RunningBus(rig.new_folder())
    empty.emcp("init")
    api = write_files(rig.new_folder(), {"api.json": _description(size)}) / "api.json"
    for kind, source in (("mcp", backend.url), ("openapi", api)):
        command = ["import", kind, source, "--name", "new", "--owner", "bench", "--dry-run"]
        yield f"import {kind}", Run(empty, command, rf"other{size - 6}\b")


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


SCENARIOS = (commands,)
