"""`emcp demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            metavar="DIR",
            help="A new or empty folder in which to keep its files; by default a temporary one.",
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit after the tour.")] = False,
    no_tour: Annotated[
        bool, typer.Option("--no-tour", help="Only serve, with the company's data untouched.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="The bus's port; by default a free one."),
    ] = None,
) -> None:
    """Start an example company, play a tour of real calls, and keep serving."""
    from emcp_bus.demo.show import run_demo

    if once and no_tour:
        raise typer.BadParameter("with --once, that leaves nothing to do", param_hint="--no-tour")
    run_demo(folder, once, port, tour=not no_tour)
