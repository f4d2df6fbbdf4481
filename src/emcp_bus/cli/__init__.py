"""The `emcp` command. A command's module is imported only when that command runs."""

import atexit
import gc
import os
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from emcp_bus.cli.common import errors_reported

# Each target is "module:attribute" in this package: a function, or a Typer of subcommands.
COMMANDS = {
    "demo": ("demo:demo", "Start the example company and play a tour."),
    "init": ("setup:init", "Write a working configuration to start from."),
    "import": ("imports:app", "Write manifests for an MCP server or a REST API."),
    "registry": ("registry:app", "List, publish and retire capabilities."),
    "check": ("setup:check", "Validate the configuration, with no network."),
    "schemas": ("setup:schemas", "Write JSON Schemas of the files, for editors."),
    "test": ("policy:test", "Run your table of expected decisions."),
    "doctor": ("doctor:doctor", "Try each issuer, backend, credential and the store."),
    "plan": ("policy:plan", "Show what applying the configuration would change."),
    "apply": ("revisions:apply", "Put the configuration in force on every worker."),
    "rollback": ("revisions:rollback", "Go back to an earlier revision."),
    "revisions": ("revisions:revisions", "List the revisions that have been applied."),
    "serve": ("serve:serve", "Run the gateway."),
    "console": ("console:console", "Print a one-time link to the console."),
    "explain": ("policy:explain", "Show how a call would be decided, and why."),
    "approvals": ("approvals:app", "List, grant and deny held calls."),
    "opa-bundle": ("policy:opa_bundle", "Write the configuration as a bundle for OPA."),
    "revoke": ("revoke:revoke", "Cut off a client, subject, tool or token."),
    "restore": ("revoke:restore", "Lift a revocation."),
    "revocations": ("revoke:revocations", "List what is revoked."),
    "audit": ("audit:app", "Export, follow and verify the audit log."),
    "token": ("token:token", "Print a token from the embedded issuer."),
    "secret": ("token:secret", "Make a client secret for the embedded issuer."),
    "connect": ("connect:connect", "Bridge a desktop host to the bus over stdio."),
    "journey": ("journey:app", "Run journeys over a file of subjects."),
    "chat": ("chat:chat", "Talk to the example agent."),
}


def _load(name: str) -> Any:
    module, attribute = COMMANDS[name][0].split(":")
    target = getattr(import_module(f"{__name__}.{module}"), attribute)
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name, no_args_is_help=True)
        return get_command(holder).commands[name]  # type: ignore[attr-defined]
    holder.command(name)(target)
    return get_command(holder)


class _LazyGroup(TyperGroup):
    """Holds a stand-in for each command, which is enough for the help and for suggestions."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and _load(name), rest

    def invoke(self, ctx: Any) -> Any:
        with errors_reported():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"emcp {version('emcp-bus')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The Enterprise MCP Service Bus: a governed gateway between AI agents and company systems."""


def main() -> None:
    # What a command loads lives to its end, and nearly all that a call makes is freed by counting:
    # searching either for cycles is wasted time.
    gc.set_threshold(20_000, 10, 10)
    atexit.register(gc.freeze)
    # Or pydantic would search every installed package for one.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    app(prog_name="emcp")
