"""`emcp connect`: the stdio bridge."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emcp_bus.cli.common import HERE, Folder, one_line, warn

if TYPE_CHECKING:
    from emcp_bus.bridge.sign_in import Mint

SECRET_VARIABLE = "EMCP_CLIENT_SECRET"


def connect(
    client: Annotated[str, typer.Argument(metavar="CLIENT", help="The client id to act as.")],
    url: Annotated[
        str, typer.Option(envvar="EMCP_URL", help="The bus's /mcp address.")
    ] = "http://127.0.0.1:8000/mcp",
    folder: Folder = HERE,
    issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="The issuer that the secret belongs to.")
    ] = None,
    secret_file: Annotated[
        Path | None, typer.Option(help=f"Holds the secret, in place of ${SECRET_VARIABLE}.")
    ] = None,
    scope: Annotated[
        str | None, typer.Option(help="Scopes to ask for; by default those that the bus names.")
    ] = None,
    audience: Annotated[str | None, typer.Option(help="For issuers that want one.")] = None,
    resource: Annotated[
        bool, typer.Option(help="Name the bus in the token request, as RFC 8707 does.")
    ] = True,
    dpop: Annotated[
        bool, typer.Option("--dpop", help="Bind tokens to a key that stays in this process.")
    ] = False,
    ca_file: Annotated[
        str | None, typer.Option(metavar="PATH", help="A private CA, of the bus and the issuer.")
    ] = None,
    allow_plain_http: Annotated[
        bool, typer.Option("--allow-plain-http", help="Also beyond this machine.")
    ] = False,
) -> None:
    """Serve MCP on standard input and output, and pass it all on to the bus as one client.

    Tokens are fetched with the client's secret, from $EMCP_CLIENT_SECRET or --secret-file, and
    renewed in time. With no secret, the embedded issuer of the configuration folder makes them.
    """
    import os

    import uvloop

    from emcp_bus.bridge.relay import run_bridge
    from emcp_bus.bridge.sign_in import Login, SignIn

    has_secret = secret_file or issuer or SECRET_VARIABLE in os.environ
    login = Login(
        url=url,
        client_id=client,
        secret_env_var=None if secret_file else SECRET_VARIABLE,
        secret_file=str(secret_file) if secret_file else None,
        issuer=issuer,
        scope=scope,
        audience=audience,
        send_resource=resource,
        dpop=dpop,
        ca_file=ca_file,
        allow_plain_http=allow_plain_http,
    )
    sign_in = SignIn(login, None if has_secret else _local_mint(folder, client))
    uvloop.run(run_bridge(sign_in, lambda problem: warn(one_line(problem))))


def _local_mint(folder: Path, client: str) -> "Mint":
    from emcp_bus.config.loader import load_folder
    from emcp_bus.control.local_issuer import default_lifetime, issuer_for, profile_of
    from emcp_bus.errors import BusError
    from emcp_bus.wire.oauth import Token

    if not any(folder.glob("bus.y*ml")):
        raise BusError(
            f"{client} has no secret",
            f"Set ${SECRET_VARIABLE} or pass --secret-file. For a dev bus on this machine, "
            "pass its configuration folder with -c instead.",
        )
    configuration = load_folder(folder)
    issuer = issuer_for(folder, client, configuration)
    lifetime = default_lifetime(profile_of(configuration, client))
    return lambda claims: Token(issuer.mint(client, lifetime=lifetime, claims=claims), lifetime)
