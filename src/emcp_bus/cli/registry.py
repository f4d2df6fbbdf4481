"""`emcp registry`."""

from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from emcp_bus.cli.common import (
    HERE,
    AsJson,
    Folder,
    counted,
    print_diff,
    print_json,
    print_table,
    say,
    warn,
)

if TYPE_CHECKING:
    from emcp_bus.config.capabilities import Manifest
    from emcp_bus.control.lifecycle_edits import Outcome

app = typer.Typer(help="List capabilities, and move them through their lifecycle in the files.")

Patterns = Annotated[
    list[str], typer.Argument(metavar="PATTERN", help="Names, or patterns such as 'sales.*'.")
]

_COLUMNS = ("name", "version", "kind", "service", "risk_tier", "status", "owner")
_DEFAULT_NOTICE = timedelta(days=90)


@app.command("list")
def list_capabilities(
    patterns: Annotated[
        list[str] | None, typer.Argument(metavar="PATTERN", help="By default, all.")
    ] = None,
    status: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Only those in it, such as review.")
    ] = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """List the capabilities that the files describe."""
    from emcp_bus.config.capabilities import Status
    from emcp_bus.control.lifecycle_edits import readable, select

    if status is not None and status not in get_args(Status):
        raise typer.BadParameter(
            f"it is one of {', '.join(get_args(Status))}", param_hint="--status"
        )
    configuration = readable(folder)
    manifests = select(configuration, patterns or list(configuration.capabilities))
    rows = [_summary(m) for m in manifests if status in (None, m.lifecycle.status)]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(_COLUMNS, ([row[column] for column in _COLUMNS] for row in rows))
    else:
        say("No capabilities." if manifests else "No capabilities yet. See emcp import --help.")


@app.command(short_help="Show a capability, who can call it, and its history.")
def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="From `emcp registry list`.")],
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Show a capability: its manifest, what agents read, who can call it, and its history."""
    from emcp_bus.control.editing import block
    from emcp_bus.control.portrait import portrait_of

    portrait = portrait_of(folder, name)
    manifest = portrait.manifest.model_dump(mode="json", exclude_unset=True)
    if as_json:
        print_json({**manifest, **_summary(portrait.manifest), **portrait.details()})
        return
    say(f"# {portrait.source}", bold=True)
    say(block({**manifest, "lifecycle": manifest.get("lifecycle", {"status": "active"})}))
    say(f"Granted to: {', '.join(portrait.profiles) or 'no profile'}")
    say(f"Clients: {', '.join(portrait.clients) or 'none'}")
    if portrait.drift:
        say(f"Its backend's definition differs now: {portrait.drift}", color="yellow")
        print_diff(portrait.diff)
    say("\nDefinition", bold=True)
    if portrait.definition is None:
        say("None yet. It is pinned from the backend when this version first goes active.")
    else:
        print_json(portrait.definition)
    say("\nHistory", bold=True)
    if portrait.history:
        print_table(list(portrait.history[0]), (list(step.values()) for step in portrait.history))
    else:
        say("Not applied yet.")


@app.command()
def publish(
    patterns: Patterns,
    profile: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Grant them to this profile. May be repeated."),
    ] = None,
    fact: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FACT=ARG,...",
            help="Declare a fact by these arguments, or as null in a tool that has none of them.",
        ),
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Make reviewed capabilities active, and grant them to profiles."""
    from emcp_bus.control import lifecycle_edits

    facts: dict[str, list[str]] = {}
    for name, _, arguments in (declaration.partition("=") for declaration in fact or ()):
        if not (name and arguments):
            raise typer.BadParameter("write it like path=source,destination", param_hint="--fact")
        facts.setdefault(name, []).extend(argument.strip() for argument in arguments.split(","))
    _show(lifecycle_edits.publish(folder, patterns, profile or (), facts))


@app.command()
def deprecate(
    patterns: Patterns,
    sunset: Annotated[
        str | None,
        typer.Option(
            metavar="YYYY-MM-DD", help="When service ends, in UTC. By default in 90 days."
        ),
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Keep serving capabilities until a sunset."""
    from emcp_bus.control import lifecycle_edits

    today = datetime.now(UTC).date()
    try:
        day = date.fromisoformat(sunset) if sunset else today + _DEFAULT_NOTICE
    except ValueError:
        raise typer.BadParameter(
            "write a date, such as 2030-12-31", param_hint="--sunset"
        ) from None
    outcome = lifecycle_edits.deprecate(folder, patterns, day)
    outcome.notes.append(f"service ends {'at once' if day <= today else f'when {day} begins'}")
    _show(outcome)


@app.command()
def retire(patterns: Patterns, folder: Folder = HERE) -> None:
    """Stop serving capabilities. Their manifests stay, as a record."""
    from emcp_bus.control import lifecycle_edits

    _show(lifecycle_edits.retire(folder, patterns))


def _summary(manifest: "Manifest") -> dict[str, Any]:
    return {
        "name": manifest.name,
        "version": manifest.version,
        "kind": manifest.kind,
        "service": manifest.backend.service,
        "risk_tier": manifest.risk_tier,
        "status": manifest.lifecycle.status,
        "sunset": manifest.lifecycle.sunset,
        "owner": manifest.owner,
        "entitlements": manifest.entitlements,
    }


def _show(outcome: "Outcome") -> None:
    rows = ((m.name, m.version, m.risk_tier, m.lifecycle.status, now) for m, now in outcome.moved)
    print_table(("name", "version", "tier", "was", "now"), rows)
    for note in outcome.notes:
        warn(f"note: {note}")
    if outcome.files:
        say(f"Edited {counted(len(outcome.files), 'file')}. Next: emcp apply, or emcp serve.")
    else:
        say("The files already say so.")
