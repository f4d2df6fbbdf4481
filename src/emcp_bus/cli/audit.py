"""`emcp audit`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emcp_bus.cli.common import (
    HERE,
    AsJson,
    Folder,
    counted,
    grouped,
    one_line,
    parse_time,
    print_json,
    say,
)
from emcp_bus.wire.visible import revealed

if TYPE_CHECKING:
    from emcp_bus.audit.search import Filter

app = typer.Typer(help="Read and verify the audit log.")

_TIME_HELP = "An ISO date or time (UTC unless it says otherwise), or an age such as 2h."
_COLORS = {"grl": "yellow", "noc": "red"}


@dataclass
class Wanted:
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_TIME_HELP)] = None
    client: Annotated[str | None, typer.Option(metavar="ID", help="Only this client's.")] = None
    subject: Annotated[str | None, typer.Option(metavar="S", help="Only this subject's.")] = None
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="A capability, or a pattern.")
    ] = None
    fact: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Repeat it to ask for several.")
    ] = None
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Repeat it to allow several.")
    ] = None
    decision: Annotated[
        str | None, typer.Option(metavar="ID", help="A decision_id or a policy_decision_id.")
    ] = None

    def filter(self, until: str | None = None) -> "Filter":
        from emcp_bus.audit.search import Filter

        return Filter(
            since=None if self.since is None else parse_time(self.since, "--since"),
            until=None if until is None else parse_time(until, "--until"),
            client=self.client,
            subject=self.subject,
            tool=self.tool,
            types=self.types or (),
            decision=self.decision,
            facts=[_name_and_value(fact) for fact in self.fact or ()],
        )


@app.command()
@grouped
def export(
    options: Wanted,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Up to, but not including.")
    ] = None,
    folder: Folder = HERE,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Write events to standard output as JSON Lines, the oldest first."""
    from emcp_bus.audit.search import pages
    from emcp_bus.control.stores import store_of

    wanted = options.filter(until)
    with store_of(folder) as store:
        for page in pages(store, wanted):
            _write_lines([found.body for found in page])


@app.command()
@grouped
def tail(
    options: Wanted,
    count: Annotated[
        int, typer.Option("--lines", "-n", metavar="N", min=0, help="How many to show.")
    ] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    folder: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Show the latest events, one a line."""
    from emcp_bus.control.audit import tail_log
    from emcp_bus.control.stores import store_of

    wanted = options.filter()
    with store_of(folder) as store:
        for bodies in tail_log(store, wanted, count, follow=follow):
            (_write_lines if as_json else _summarise)(bodies)


@app.command()
def verify(
    folder: Folder = HERE,
    against: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A checkpoint; finds a cut-off tail or a missing chain."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that no event has been edited, removed or moved."""
    from emcp_bus.audit.checkpoints import read_checkpoint
    from emcp_bus.audit.verification import verify_log
    from emcp_bus.control.stores import store_of

    earlier = read_checkpoint(against) if against else None
    with store_of(folder) as store:
        report = verify_log(store, earlier)
    if as_json:
        totals = {"events": report.events, "chains": report.chains, "pruned": report.pruned}
        print_json({"intact": not report.faults, **totals, "faults": report.faults})
    elif report.faults:
        for fault in report.faults:
            say(one_line(fault), color="red")
    else:
        pruned = f", after {report.pruned:,} that were pruned" if report.pruned else ""
        events, chains = counted(report.events, "event"), counted(report.chains, "chain")
        say(f"Intact: {events} in {chains}{pruned}.", color="green")
    if report.faults:
        raise typer.Exit(1)


@app.command()
def checkpoint(folder: Folder = HERE) -> None:
    """Verify the log and print where it ends. Keep that elsewhere, for `verify --against`."""
    from emcp_bus.control.audit import make_checkpoint
    from emcp_bus.control.stores import store_of

    with store_of(folder) as store:
        print_json(make_checkpoint(store))


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="TIME", help=_TIME_HELP)],
    folder: Folder = HERE,
) -> None:
    """Remove old events for good, so that the rest stay verifiable."""
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.audit import prune_log
    from emcp_bus.control.stores import store_of

    before = parse_time(older_than, "--older-than")
    with store_of(folder) as store:
        removed, faults = prune_log(store, before, os_user())
    say(f"Pruned {counted(removed, 'event')}.")
    for fault in faults:
        say(f"Kept as evidence: {one_line(fault)}", color="red")
    if faults:
        raise typer.Exit(1)


def _name_and_value(fact: str) -> tuple[str, str]:
    name, equals, value = fact.partition("=")
    if not (name and equals):
        raise typer.BadParameter(f"{fact!r} is not like region=BR-SP", param_hint="--fact")
    return name, value


def _write_lines(bodies: list[str]) -> None:
    sys.stdout.buffer.write("".join([f"{revealed(body)}\n" for body in bodies]).encode())
    sys.stdout.buffer.flush()


def _summarise(bodies: list[str]) -> None:
    from emcp_bus.audit.events import fields_in

    for body in bodies:
        if (event := fields_in(body)) is None:
            say("An event here was edited. Run emcp audit verify.", color="red")
            continue
        words = "  ".join(str(part) for part in _highlights(event) if part)
        line = f"{event['timestamp'][:19]}Z  {event['event_type']:<26}  {words}"
        say(one_line(line.rstrip()), color=_COLORS.get(event["category"]))


def _highlights(event: dict[str, Any]) -> list[Any]:
    payload = event["payload"] or {}
    subject = event["subject"] if event["subject"] != event["client_id"] else None
    return [
        event["client_id"],
        subject and f"for {subject}",
        event["tool"],
        event["reason_code"],
        *(
            f"{key}={payload[key]}"
            for key in ("revision", "to", "change", "actor")
            if key in payload
        ),
    ]
