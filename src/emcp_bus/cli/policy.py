"""`emcp explain`, `plan`, `test` and `opa-bundle`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from emcp_bus.cli.common import HERE, AsJson, Folder, counted, parse_time, print_json, say, warn


def explain(
    client: Annotated[str, typer.Option(metavar="ID", help="The client that would call.")],
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="A capability, or a resource's URI.")
    ] = None,
    args: Annotated[str, typer.Option(metavar="JSON", help="The call's arguments.")] = "{}",
    claims: Annotated[str, typer.Option(metavar="JSON", help="The token's claims.")] = "{}",
    facts: Annotated[str, typer.Option(metavar="JSON", help="What lookups would answer.")] = "{}",
    subject: Annotated[str | None, typer.Option(metavar="S", help="The token's subject.")] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="G", help="A group of the token; repeatable.")
    ] = None,
    issuer: Annotated[
        str | None, typer.Option(metavar="NAME", help="If there are several.")
    ] = None,
    kind: Annotated[
        Literal["tool", "resource", "prompt"] | None, typer.Option(help="If the name is ambiguous.")
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Go by the folder, and not by what is in force.")
    ] = False,
    folder: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Show how a call would be decided, and why; without --tool, all that a client can do."""
    import asyncio

    from emcp_bus.cli import policy_reports as reports
    from emcp_bus.config.expectations import SupposedCall
    from emcp_bus.control.preview.blast_radius import blast_radius
    from emcp_bus.control.preview.explain import basis_of, explain_call, files_differ
    from emcp_bus.control.preview.rehearsal import supposed_caller

    arguments, given = _object(args, "--args"), _object(facts, "--facts")
    claimed = _object(claims, "--claims")
    if tool == "" or (tool is None and (arguments or given)):
        raise typer.BadParameter("name the capability that is called", param_hint="--tool")
    with basis_of(folder, files=files) as basis:
        configuration = basis.snapshot.configuration
        if basis.revision and files_differ(folder, configuration):
            warn(f"The folder differs from revision {basis.revision}. To go by it, add --files.")
        caller = supposed_caller(configuration, client, issuer, subject, group or (), claimed)
        if tool is None:
            radius = blast_radius(basis.snapshot, caller)
            return print_json(radius) if as_json else reports.show_radius(radius, basis.revision)
        wanted = SupposedCall(tool=tool, kind=kind, args=arguments, facts=given)
        rehearsal = asyncio.run(explain_call(basis, caller, wanted))
    if as_json:
        return print_json({**rehearsal.as_json(), "revision": basis.revision})
    return reports.show_rehearsal(rehearsal, client, basis.revision)


def _object(text: str, option: str) -> dict[str, Any]:
    from emcp_bus.wire.json import decode

    try:
        value = decode(text.encode())
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON: {error}", param_hint=option) from None
    if not isinstance(value, dict):
        raise typer.BadParameter('it must be an object, like {"id": 7}', param_hint=option)
    return value


def plan(
    folder: Folder = HERE,
    against: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Compare with that folder; needs no store.")
    ] = None,
    fail_on_widening: Annotated[
        bool, typer.Option("--fail-on-widening", help="Exit 1 if anyone could do more.")
    ] = False,
    since: Annotated[
        str, typer.Option(metavar="TIME", help="Replay calls from this ISO time or age.")
    ] = "7d",
    as_json: AsJson = False,
) -> None:
    """Show who would gain and lose what, and which recorded calls would be decided differently."""
    from emcp_bus.cli.policy_reports import show_plan
    from emcp_bus.control.preview.plan import plan_folder

    planned = plan_folder(folder, parse_time(since, "--since"), against)
    if as_json:
        print_json({"widens": planned.widens, **vars(planned)})
    else:
        show_plan(planned)
    if planned.problems or (fail_on_widening and planned.widens):
        raise typer.Exit(1)


def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Files or folders; by default tests/ in the folder."),
    ] = None,
    folder: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Run your table of calls and expected decisions, with no store and no network."""
    import asyncio

    from emcp_bus.cli.policy_reports import show_trials
    from emcp_bus.control.check import check_folder
    from emcp_bus.control.preview.expectations import read_expectations, run_expectations

    configuration = check_folder(folder)
    trials = asyncio.run(run_expectations(configuration, read_expectations(folder, paths or ())))
    if as_json:
        print_json(trials)
    else:
        show_trials(trials)
    if any(trial.failure for trial in trials):
        raise typer.Exit(1)


def opa_bundle(
    output: Annotated[
        Path, typer.Argument(metavar="FILE", dir_okay=False, help="The .tar.gz file to write.")
    ],
    folder: Folder = HERE,
) -> None:
    """Write an OPA bundle of the profiles, capabilities and clients, and of policies/*.rego."""
    from emcp_bus.control.check import check_folder
    from emcp_bus.control.opa_bundle import build_bundle, read_policies

    configuration, policies = check_folder(folder), read_policies(folder)
    bundle = build_bundle(configuration, policies)
    bundle.write(output)
    say(f"Wrote {output}: revision {bundle.revision}, {counted(len(policies), 'Rego file')}.")
