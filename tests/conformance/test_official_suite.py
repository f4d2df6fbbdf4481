"""The official conformance suite, through a bus of two workers with tokens and policy on."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

import pytest
import yaml

from emcp_bus.config.loader import load_bus
from emcp_bus.control.apply import apply_at_start
from emcp_bus.store.database import open_store
from tests.conformance import offerings
from tests.conformance.backend import Backend
from tests.conformance.token_proxy import token_proxy
from tests.support import RunningBus, counterparts, free_port, serve_asgi, wait_until, write_files

SUITE = "@modelcontextprotocol/conformance"
UNSCORED = {
    "2025-11-25": ["json-schema-2020-12", "server-session-lifecycle"],
    "2026-07-28": [
        "json-schema-2020-12",
        "http-header-validation",
        "http-custom-header-server-validation",
    ],
}
# The suite gives some replies half a second, which other tests on the same cores can use up.
PATIENT = """
const later = setTimeout;
globalThis.setTimeout = (callback, ms, ...rest) =>
  later(callback, String(callback).includes(".abort()") ? Math.max(ms, 6000) : ms, ...rest);
"""


@contextmanager
def governed_backend(folder, backend_era):
    proxy_port, added = free_port(), []

    def write_folder():
        bus = {"allowed_origins": [f"http://127.0.0.1:{proxy_port}"]}
        write_files(folder, offerings.files(backend_url, backend_era, added, bus))

    def publish_one_more(kind):
        """What a caller can list changes with the bus's files, and never with a backend's."""
        name = f"zz_added_{len(added)}"
        original = "test_simple_text" if kind == "tool" else "test_simple_prompt"
        added.append(offerings.named(kind, original) | {"name": f"suite.{name}", "expose_as": name})
        write_folder()
        with open_store(folder, load_bus(folder)) as store:
            apply_at_start(folder, store)

    with serve_asgi(Backend(publish_one_more).app) as backend_url:
        write_folder()
        with (
            RunningBus(folder, workers=2) as bus,
            token_proxy(proxy_port, bus.port, bus.token("agent")) as url,
        ):
            assert bus.request(None, "tools/list").status == 401
            wait_until(lambda: bus.tools("agent"), "the definitions to be pinned")
            yield url
            assert bus.events("tool_call_allowed")
            assert "Traceback" not in bus.process.output


def checks_by_scenario(output):
    return {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: json.loads(
            path.read_text()
        )
        for path in output.glob("*/checks.json")
    }


@pytest.mark.parametrize(
    ("revision", "backend_era", "scored"),
    [("2026-07-28", "modern", 37), ("2025-11-25", "modern", 30), ("2025-11-25", "legacy", 30)],
)
def test_every_required_scenario_passes(tmp_path, revision, backend_era, scored):
    requirements = (
        counterparts.npm(SUITE) / "node_modules" / SUITE / f"requirements/{revision}.yaml"
    )
    required = yaml.safe_load(requirements.read_text())["server"]
    command = [*counterparts.npm_command(SUITE, "conformance"), "server", "-o", tmp_path / "out"]
    if "PYTEST_XDIST_WORKER" in os.environ:  # `make conformance` keeps the suite's own limits.
        command[1:1] = "--import", f"data:text/javascript,{quote(PATIENT)}"

    with governed_backend(tmp_path / "bus", backend_era) as url:
        run = subprocess.run(
            [*command, "--url", url, "--requirements", revision], capture_output=True, text=True
        )

    checks = checks_by_scenario(tmp_path / "out")
    statuses = {name: {check["status"] for check in checks[name]} for name in checks}
    failed = {
        name: [check.get("errorMessage") for check in checks[name] if check["status"] == "FAILURE"]
        for name in required + UNSCORED[revision]
        if "FAILURE" in statuses[name] or "SUCCESS" not in statuses[name]
    }
    warned = [name for name in required + UNSCORED[revision] if "WARNING" in statuses[name]]
    passed = len(set(required) - set(failed))
    print(f"\n{revision}, {backend_era} backend: {passed}/{len(required)}; warnings: {warned}")
    assert failed == {}
    assert passed == scored
    assert run.returncode == 0, run.stdout[-3000:]
