"""`emcp demo` from start to end."""

import json
import shlex
import signal
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

from rich.console import Console

from emcp_bus.cli.common import say
from emcp_bus.demo.company import Company
from emcp_bus.demo.hosting import is_listening
from emcp_bus.demo.running_bus import forget_other_buses
from emcp_bus.demo.stage import Stage
from emcp_bus.demo.tour import READER, play_tour
from emcp_bus.errors import BusError


class _CompanyOnShow(Company):
    # Whatever ends this job in the shell ends the bus too.
    in_own_process_group = False


def run_demo(kept: Path | None, once: bool, port: int | None, *, tour: bool) -> None:
    forget_other_buses()
    if kept and kept.exists() and any(kept.iterdir()):
        advice = "Give a new one, or none. To run a configuration of your own: emcp serve -c DIR"
        raise BusError(f"{kept} is not empty, and the demo would write its files there.", advice)
    if port and is_listening(port):
        raise BusError(f"Port {port} is in use.", "Give another, or none to take a free one.")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    say("Starting an example company's servers, and the bus in front of them...", bold=True)
    with (
        nullcontext(kept) if kept else tempfile.TemporaryDirectory(prefix="emcp-demo-") as folder,
        _CompanyOnShow(Path(folder).absolute(), port=port) as company,
    ):
        if tour:
            say("Every call below is a real one.")
            play_tour(Stage(company, Console(highlight=False)))
        if once:
            say("\nThat was the tour. Without --once, the bus stays up for your own client.")
        else:
            with suppress(KeyboardInterrupt):
                _serve(company)


def _serve(company: Company) -> None:
    _say_how_to_connect(company)
    say("\nServing until you press Ctrl+C.")
    company.process.child.wait()
    raise BusError(f"The bus has stopped. It printed:\n{company.process.output[-2000:]}")


def _say_how_to_connect(company: Company) -> None:
    headers = {"Authorization": f"Bearer {company.token(READER, fresh=True)}"}
    server = {"type": "http", "url": company.url, "headers": headers}
    say(f"\nConnect your own client, as {READER} for an hour. In its mcp.json:\n", bold=True)
    say(json.dumps({"mcpServers": {"example-company": server}}, indent=2))
    emcp = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).name == "emcp" else "emcp"
    say("\nOr be the operator, in another terminal:\n", bold=True)
    say(f"  export EMCP_CONFIG={shlex.quote(str(company.folder))} EMCP_URL={company.url}")
    for command in ("approvals list", "audit tail", "token sales-write-agent"):
        say(f"  {emcp} {command}")
    for line in company.process.output.splitlines():
        if company.admin_url in line:
            say(f"\n{line.strip()}", bold=True)
