"""`emcp revoke`, `restore` and `revocations`."""

from typing import Annotated, Literal

import typer

from emcp_bus.cli.common import HERE, AsJson, Folder, Reason, one_line, print_rows, say, warn
from emcp_bus.control.times import utc

Kind = Annotated[
    Literal["client", "subject", "tool", "token"],
    typer.Argument(metavar="KIND", help="What NAME is."),
]
Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The client's id, the subject, the capability's name or the jti."
    ),
]
Issuer = Annotated[
    str, typer.Option(metavar="NAME", help="Only under this issuer of bus.yaml; by default all.")
]


def revoke(
    kind: Kind,
    name: Name,
    folder: Folder = HERE,
    issuer: Issuer = "",
    reason: Reason = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept a name that the configuration does not know.")
    ] = False,
) -> None:
    """Cut off a client, subject, tool or token. No apply, rollback or restart undoes it."""
    from emcp_bus.control import revoke as control
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.stores import store_of
    from emcp_bus.registry.revocations import Target

    target = Target(kind, name, issuer)
    with store_of(folder) as store:
        added = control.revoke(store, target, os_user(), reason, force=force)
    say(one_line(f"Revoked {target}." if added else f"The {target} was revoked already."))


def restore(
    kind: Kind, name: Name, folder: Folder = HERE, issuer: Issuer = "", reason: Reason = None
) -> None:
    """Lift a revocation."""
    from emcp_bus.control import revoke as control
    from emcp_bus.control.actor import os_user
    from emcp_bus.control.stores import store_of
    from emcp_bus.registry.revocations import Target

    target = Target(kind, name, issuer)
    with store_of(folder) as store:
        standing = control.restore(store, target, os_user(), reason)
    say(one_line(f"Restored {target}."))
    for other in standing:
        warn(one_line(f"Still revoked: {other}."))


def revocations(folder: Folder = HERE, as_json: AsJson = False) -> None:
    """List what is revoked."""
    from emcp_bus.control.stores import store_of
    from emcp_bus.registry.revocation_list import list_revocations

    with store_of(folder) as store, store.read() as db:
        rows = [
            (*each.target[:2], each.target.issuer or None, utc(each.at), each.actor, each.reason)
            for each in list_revocations(db)
        ]
    print_rows(
        ("kind", "value", "issuer", "at", "actor", "reason"), rows, as_json, "Nothing is revoked."
    )
