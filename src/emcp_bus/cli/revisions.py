"""`emcp apply`, `rollback` and `revisions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from emcp_bus.cli.common import (
    HERE,
    AsJson,
    Folder,
    mute_log,
    one_line,
    print_rows,
    say,
    warn,
)
from emcp_bus.control.times import utc

if TYPE_CHECKING:
    from emcp_bus.control.apply import Applied

_MOST_NAMES = 20


def apply(folder: Folder = HERE) -> None:
    """Put the configuration in force on every worker. A bad one changes nothing."""
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.apply import apply_configuration
    from emcp_bus.control.check import check_folder
    from emcp_bus.store.database import open_store, store_exists

    mute_log()
    configuration = check_folder(folder)
    is_new = not store_exists(folder, configuration.bus)
    with open_store(folder, configuration.bus) as store:
        applied = apply_configuration(configuration, store, os_user())
    number = applied.revision.number
    place = f" to a new store in {store.state_dir}" if is_new else ""
    if applied.changed:
        say(f"Applied revision {number}{place}.", color="green")
    else:
        say(f"Nothing has changed: revision {number} is in force.")
    _report(applied)


def rollback(
    folder: Folder = HERE,
    to: Annotated[
        int | None, typer.Option(metavar="N", help="By default the one before that in force.")
    ] = None,
) -> None:
    """Put an earlier revision back in force. Revocations stay, and so do the files."""
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.apply import roll_back
    from emcp_bus.control.stores import store_of

    with store_of(folder) as store:
        applied = roll_back(store, os_user(), to)
    revision = applied.revision
    say(f"Rolled back to revision {revision.restores}, as {revision.number}.", color="green")
    _report(applied)
    say("The files are unchanged: the next `emcp apply` puts them in force again.")


def revisions(folder: Folder = HERE, as_json: AsJson = False) -> None:
    """List the revisions, from the one in force back to the first."""
    from emcp_bus.control.stores import store_of
    from emcp_bus.registry.revisions import history

    with store_of(folder) as store, store.read() as db:
        rows = [
            (each.number, utc(each.applied_at), each.applied_by, each.restores, each.digest)
            for each in history(db)
        ]
    columns = ("revision", "at", "actor", "restores", "digest")
    print_rows(columns, rows, as_json, "Nothing has been applied yet.")


def _report(applied: "Applied") -> None:
    for move in applied.moves[:_MOST_NAMES]:
        say(one_line(f"  {move.name} {move.version}: {move.previous or 'new'} -> {move.steps[-1]}"))
    if len(applied.moves) > _MOST_NAMES:
        say(f"  and {len(applied.moves) - _MOST_NAMES} more")
    for backend, why in applied.unreachable.items():
        warn(one_line(f"Backend {backend} could not be asked what it offers: {why}"))
    if applied.waiting:
        warn(f"Unlisted until the bus finds them on their backend: {_some(applied.waiting)}")
    if applied.stopped:
        warn(
            f"Denied, since the backend's schema is not the reviewed one: {_some(applied.stopped)}"
        )


def _some(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + rest
