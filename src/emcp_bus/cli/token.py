"""`emcp token` and `emcp secret`: credentials from the embedded issuer."""

from typing import Annotated

import typer

from emcp_bus.cli.common import HERE, Folder, say, warn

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
    lifetime: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="As in 90s or 15m; by default an hour, or the profile's maximum if that is less.",
        ),
    ] = None,
) -> None:
    """Print an access token from the embedded issuer, for dev and ci."""
    from emcp_bus.config.base import parse_duration
    from emcp_bus.config.loader import load_folder
    from emcp_bus.control import local_issuer

    try:
        seconds = None if lifetime is None else parse_duration(lifetime)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--lifetime") from None
    configuration = load_folder(folder)
    issuer = local_issuer.issuer_for(folder, client, configuration)
    profile = local_issuer.profile_of(configuration, client)
    if seconds is None:
        seconds = local_issuer.default_lifetime(profile)
    if reason := local_issuer.why_refused(profile, seconds):
        warn(f"note: the bus will refuse this token: {reason}")
    audience = local_issuer.operator_audience(configuration.bus, client)
    say(issuer.mint(client, subject, group or (), seconds, {"aud": audience} if audience else None))


def secret(client: ClientId, folder: Folder = HERE) -> None:
    """Print a new secret with which a client gets its own tokens from the embedded issuer.

    It replaces the client's last secret. Only its hash is kept, so it is shown this once.
    """
    from emcp_bus.control.local_issuer import issuer_for

    say(issuer_for(folder, client).issue_secret(client))
