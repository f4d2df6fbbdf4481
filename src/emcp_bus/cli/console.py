"""`emcp console`."""

from typing import Annotated

import typer

from emcp_bus.cli.common import HERE, Folder, say


def console(
    folder: Folder = HERE,
    url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="The console's address; by default admin_url, or port 8001."
        ),
    ] = None,
) -> None:
    """Print a link that signs you in to the console, once. For the embedded issuer only."""
    from emcp_bus.config.loader import load_bus
    from emcp_bus.control.sessions import new_link
    from emcp_bus.control.stores import store_of
    from emcp_bus.identity.embedded import require_enabled

    bus = load_bus(folder)
    require_enabled(bus)
    with store_of(folder) as store:
        say(new_link(store, url or bus.admin_url or "http://127.0.0.1:8001"))
