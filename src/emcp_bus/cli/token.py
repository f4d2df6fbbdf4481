"""`emcp token` and `emcp secret`: credentials from the embedded issuer."""

from typing import Annotated

import typer

from emcp_bus.cli.common import HERE, Folder, say

ClientId = Annotated[str, typer.Argument(metavar="CLIENT", help="A client_id under clients/.")]


def token(
    client: ClientId,
    folder: Folder = HERE,
    subject: Annotated[
        str | None,
        typer.Option(metavar="S", help="The person acted for; by default the client itself."),
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="G", help="One of the subject's groups; may be repeated."),
    ] = None,
    lifetime: Annotated[str, typer.Option(metavar="DURATION", help="As in 90s or 15m.")] = "1h",
) -> None:
    """Print an access token from the embedded issuer, for dev and ci."""
    from emcp_bus.config.base import parse_duration
    from emcp_bus.config.loader import load_bus
    from emcp_bus.control.local_issuer import issuer_for, operator_audience

    try:
        seconds = parse_duration(lifetime)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--lifetime") from None
    issuer, audience = issuer_for(folder, client), operator_audience(load_bus(folder), client)
    say(issuer.mint(client, subject, group or (), seconds, {"aud": audience} if audience else None))


def secret(client: ClientId, folder: Folder = HERE) -> None:
    """Print a new secret with which a client gets its own tokens from the embedded issuer.

    It replaces the client's last secret. Only its hash is kept, so it is shown this once.
    """
    from emcp_bus.control.local_issuer import issuer_for

    say(issuer_for(folder, client).issue_secret(client))
