"""`emcp init`, `emcp check` and `emcp schemas`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from emcp_bus.cli.common import HERE, AsJson, Folder, counted, print_json, say, warn
from emcp_bus.config.problems import ConfigurationError


def init(
    directory: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="By default, as -c.")
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Write a working configuration on the embedded issuer, with one profile and one client."""
    from emcp_bus.control.init import CLIENT, PROFILE, write_starter

    folder = directory or folder
    for name in write_starter(folder):
        say(f"wrote {folder / name}")
    say("\nNext, put a server of yours behind the bus:")
    if folder != HERE:
        say(f"  cd {shlex.quote(str(folder))}")
    say("  emcp import mcp http://127.0.0.1:3001/mcp --name mine")
    say(f"  emcp registry publish 'mine.*' --profile {PROFILE}")
    say("  emcp serve")
    say(f"  emcp token {CLIENT}")


def check(folder: Folder = HERE, as_json: AsJson = False) -> None:
    """Validate the configuration, with no network, and report every problem at once."""
    from emcp_bus.control.check import check_folder, ungranted, unread

    try:
        configuration = check_folder(folder)
        if (folder / "orchestrator").is_dir():
            from emcp_bus.orchestrator.check import orchestrator_problems

            if problems := orchestrator_problems(folder, configuration):
                raise ConfigurationError(problems)
    except ConfigurationError as error:
        if not as_json:
            raise
        print_json({"ok": False, "problems": [asdict(problem) for problem in error.problems]})
        raise typer.Exit(1) from None
    notes = [*ungranted(configuration), *unread(folder)]
    if as_json:
        print_json({"ok": True, "problems": [], "notes": [asdict(note) for note in notes]})
        return
    for note in notes:
        warn(f"note: {note}")
    counts = (
        counted(len(configuration.backends), "backend"),
        counted(len(configuration.capabilities), "capability", "capabilities"),
        counted(len(configuration.profiles), "profile"),
        counted(len(configuration.clients), "client"),
    )
    say(f"OK: {', '.join(counts)}", color="green")


def schemas(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Made if need be.")],
) -> None:
    """Write JSON Schemas of the configuration files, for editors."""
    from emcp_bus.config.schemas import schema_files

    directory.mkdir(parents=True, exist_ok=True)
    for name, text in schema_files().items():
        (directory / name).write_text(text, encoding="utf-8")
        say(f"wrote {directory / name}")
