"""`emcp import`."""

import os
import re
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from emcp_bus.cli.common import (
    HERE,
    AsJson,
    Folder,
    counted,
    grouped,
    mute_log,
    one_line,
    print_diff,
    print_error,
    print_json,
    print_table,
    say,
    warn,
)
from emcp_bus.errors import BusError

if TYPE_CHECKING:
    from emcp_bus.control.importing.importer import Importer, Report

app = typer.Typer(help="Write a backend, its definitions and manifests, all in review.")

Name = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The backend's name, and its capabilities' domain."),
]
TrustHints = Annotated[
    bool, typer.Option("--trust-hints", help="Propose R1 for tools that say they only read.")
]


@dataclass
class Reach:
    """How the bus is to reach a backend."""

    url: Annotated[
        str | None, typer.Option(metavar="URL", help="The address that the bus is to use.")
    ] = None
    token_env: Annotated[
        str | None,
        typer.Option(metavar="VAR", help="The variable that holds the bus's credential."),
    ] = None
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Or the file that holds it.")
    ] = None
    credential_header: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its header, if not Authorization.")
    ] = None
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The private authority behind its certificate."),
    ] = None
    allow_plain_http: Annotated[
        bool, typer.Option("--allow-plain-http", help="Even in production.")
    ] = False

    def settings(self, url: str | None = None, **more: Any) -> dict[str, Any]:
        """The keys of the backend's file, as far as they were given."""
        settings = {
            "url": self.url or url,
            "credential_mode": (self.token_env or self.token_file) and "service_account",
            "service_account_token_env_var": self.token_env,
            "service_account_token_file": self.token_file and str(self.token_file.absolute()),
            "credential_header": self.credential_header,
            "ca_file": self.ca_file and str(self.ca_file.absolute()),
            "allow_plain_http": self.allow_plain_http,
            **more,
        }
        return {key: value for key, value in settings.items() if value}


@dataclass
class Job:
    """What every import takes."""

    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who answers for them. By default, you.")
    ] = None
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the changes and write nothing.")
    ] = False
    as_json: AsJson = False
    folder: Folder = HERE


@app.command("mcp", short_help="Import an MCP server.")
@grouped
def mcp(
    *,
    server: Annotated[
        list[str] | None,
        typer.Argument(metavar="SERVER", help="Its URL; or, after --, the command that starts it."),
    ] = None,
    name: Name = None,
    reach: Reach,
    stateless: Annotated[
        bool, typer.Option("--stateless", help="Callers may share one session or process.")
    ] = False,
    trust_hints: TrustHints = False,
    job: Job,
) -> None:
    """Import an MCP server, by its URL or by the command that starts it.

    With only --name, imports a declared backend again: it shows what changed, and keeps your edits.
    """
    from emcp_bus.control.editing import verbatim
    from emcp_bus.control.importing.mcp import import_server

    words = server or ([reach.url] if reach.url else [])
    address = words[0] if len(words) == 1 and re.match(r"https?://", words[0]) else None
    if words and not address and re.match(r"[\w.-]+:(//|\d)", words[0]):
        raise typer.BadParameter("give one URL, starting with http:// or https://")
    if name is None and address is None:
        raise typer.BadParameter("give a URL; or --name, and after -- the server's command")
    settings = reach.settings(address, stateless=stateless)
    if words and not address:
        settings = {"command": [verbatim(_from_here(word)) for word in words], **settings}
    importer = _importer(job)
    name = name or _name_from(address or "", importer)
    if not words and name not in importer.configuration.backends:
        raise BusError(f"there is no backend {name}", "Give its URL, or its command after --.")
    report = import_server(importer, name, settings, address, trust_hints)
    _conclude(importer, [report], job)


@app.command("mcp-json")
@grouped
def mcp_json(
    *,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Such as mcp.json.")],
    name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The one server to take, or a name for the only one."),
    ] = None,
    trust_hints: TrustHints = False,
    job: Job,
) -> None:
    """Import the servers of a Claude Desktop, Cursor or VS Code file.

    Each is started, or contacted, to ask what it offers. Secrets become variable names.
    """
    from emcp_bus.control.importing.mcp_json import import_hosts_file

    _require_file(file)
    importer = _importer(job)
    _conclude(importer, import_hosts_file(importer, file, name, trust_hints), job)


@app.command("openapi", short_help="Import a REST API from its OpenAPI description.")
@grouped
def openapi(
    *,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="In JSON or YAML.")],
    name: Name = None,
    reach: Reach,
    job: Job,
) -> None:
    """Import a REST API from its OpenAPI 3.0 or 3.1 description."""
    from emcp_bus.control.importing.openapi import import_api

    _require_file(file)
    importer = _importer(job)
    _conclude(importer, [import_api(importer, file, name, reach.settings())], job)


def _require_file(file: Path) -> None:
    if file.parts[:1] in (("http:",), ("https:",)):
        raise BusError("that is a URL, and this import reads only a file", "Download it first.")
    if not file.exists():
        raise BusError(f"there is no file {file}")


def _importer(job: Job) -> "Importer":
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.importing.importer import Importer

    mute_log()
    if job.owner is not None and not job.owner.strip():
        raise typer.BadParameter("it is empty", param_hint="--owner")
    return Importer(job.folder, job.owner or os_user().name)


def _from_here(word: str) -> str:
    """A relative path, as the bus will need it wherever it is started."""
    is_path = ("/" in word or "." in word) and os.path.lexists(word)
    return os.path.abspath(word) if is_path else word  # noqa: PTH100 (resolve would follow links)


def _name_from(address: str, importer: "Importer") -> str:
    backends = importer.configuration.backends
    if known := [name for name, backend in backends.items() if backend.url == address]:
        return known[0]
    try:
        labels = (urlsplit(address).hostname or "").split(".")
    except ValueError:
        raise typer.BadParameter("that is not a valid URL") from None
    label = next((label for label in labels if label not in ("www", "mcp", "api")), "")
    name = label if re.fullmatch(r"(?!localhost)[a-z][\w-]*", label) else "local"
    if name in backends:
        raise BusError(f"another backend is already named {name}", "Choose a name with --name.")
    return name


def _conclude(importer: "Importer", reports: list["Report"], job: Job) -> None:
    files = [] if job.dry_run else importer.workspace.save()
    if job.as_json:
        print_json({"backends": [_as_json(report) for report in reports], "files": files})
    else:
        for report in reports:
            _show(report)
        say("Nothing was written." if not files else f"Wrote {counted(len(files), 'file')}.")
        if fresh := [report.backend for report in reports if report.added and files]:
            _show_next_step(fresh, list(importer.configuration.profiles))
    if all(report.failure for report in reports):
        raise typer.Exit(1)


def _show_next_step(fresh: list[str], profiles: list[str]) -> None:
    patterns = " ".join(f"'{name}.*'" for name in fresh)
    profile = shlex.quote(profiles[0]) if len(profiles) == 1 else "PROFILE"
    say("Review the manifests in capabilities/ and the text in definitions/, then:")
    say(f"  emcp registry publish {patterns} --profile {profile}")


def _as_json(report: "Report") -> dict[str, Any]:
    return {
        "name": report.backend,
        "added": [{"name": name, "risk_tier": p.tier} for name, p in report.added.items()],
        "changed": [asdict(change) for change in report.changed],
        "unchanged": report.unchanged,
        "gone": report.gone,
        "skipped": [{"name": name, "reason": reason} for name, reason in report.skipped],
        "notes": report.notes,
        "error": report.failure and report.failure.message,
    }


def _show(report: "Report") -> None:
    if report.failure:
        message = f"{report.backend} was not imported: {report.failure.message}"
        print_error(BusError(message, report.failure.advice))
    else:
        counts = f"{len(report.added)} new, {len(report.changed)} changed"
        say(f"{report.backend}: {counts}, {report.unchanged} unchanged", bold=True)
    if report.added:
        rows = ((name, p.kind, p.tier, p.reason.split(";")[0]) for name, p in report.added.items())
        print_table(("new, in review", "kind", "tier", "because"), rows)
    for change in report.changed:
        say(f"changed {change.name}: {change.consequence}", bold=True)
        print_diff(change.diff)
    for name in report.gone:
        say(f"gone {name}: its backend no longer offers it. Retire it: emcp registry retire {name}")
    for name, reason in report.skipped:
        say(one_line(f"left out {name}: {reason}"), color="yellow")
    for note in report.notes:
        warn(one_line(f"note: {report.backend}: {note}"))
    say()
