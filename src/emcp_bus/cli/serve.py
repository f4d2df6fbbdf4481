"""`emcp serve`."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING, Annotated

import typer

from emcp_bus.cli.common import HERE, Folder, errors_reported, say
from emcp_bus.errors import BusError

if TYPE_CHECKING:
    from emcp_bus.config.bus import Bus

_LOOPBACK = "127.0.0.1"


def serve(
    folder: Folder = HERE,
    host: Annotated[str, typer.Option(help="The address on which agents connect.")] = _LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Their port.")] = 8000,
    admin_host: Annotated[
        str, typer.Option(help="The address of the console, the admin API and the metrics.")
    ] = _LOOPBACK,
    admin_port: Annotated[int, typer.Option(min=0, max=65535, help="Their port.")] = 8001,
    workers: Annotated[int, typer.Option(min=1, help="Processes that serve agents.")] = 1,
    watch: Annotated[
        bool, typer.Option("--watch", help="Apply the folder whenever it changes; for development.")
    ] = False,
) -> None:
    """Run the gateway."""
    from emcp_bus.admin.server import AdminPort
    from emcp_bus.config.loader import load_bus
    from emcp_bus.gateway.listening import open_port
    from emcp_bus.gateway.server import run_gateway
    from emcp_bus.gateway.supervisor import Child
    from emcp_bus.telemetry.logs import start_logging

    bus = load_bus(folder)
    start_logging(production=bus.environment == "production")
    listening = open_port(host, port, bus.tls, "--port or --host")
    for_operators = open_port(admin_host, admin_port, bus.tls, "--admin-port or --admin-host")
    admin = AdminPort(folder, bus, for_operators)
    ports = listening.socket, for_operators.socket
    console = _apart(partial(_prepare, folder, bus, admin.url), closing=ports)
    companions = [Child("admin port", admin.run, for_operators.socket)]
    if watch:
        companions.append(Child("watcher", partial(_watch, folder)))
    ready = partial(say, f"Serving MCP at {listening.address.url}\n{console}", bold=True)
    run_gateway(folder, bus, listening, workers=workers, companions=companions, on_ready=ready)


def _prepare(folder: Path, bus: "Bus", admin_url: str) -> str:
    """Applies the folder, and says how to reach the console."""
    from emcp_bus.control.apply import apply_at_start
    from emcp_bus.control.sessions import allows_links, new_link
    from emcp_bus.store.database import open_store

    with open_store(folder, bus) as store:
        apply_at_start(folder, store)
        if allows_links(bus):
            return f"Console, by this one-time link: {new_link(store, admin_url)}"
    return f"Console at {admin_url}"


def _apart(job: Callable[[], str], closing: Iterable[socket]) -> str:
    """Runs the job in a fork, so that what it loads does not stay in each process of the bus."""
    import multiprocessing

    from emcp_bus.gateway.lifeline import Lifeline

    lifeline = Lifeline()

    def run() -> None:
        lifeline.when_parent_dies(partial(os._exit, 1))
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for port in closing:
            port.close()
        try:
            with errors_reported():
                answers.send(job())
        except typer.Exit as reported:
            sys.exit(reported.exit_code)

    inbox, answers = multiprocessing.Pipe(duplex=False)
    fork = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    with inbox:
        with answers:
            fork.start()
        fork.join()
        if fork.exitcode and fork.exitcode < 0:
            raise BusError(f"The bus was killed by signal {-fork.exitcode} as it read its folder.")
        if fork.exitcode:
            raise typer.Exit(fork.exitcode)
        return str(inbox.recv())


def _watch(folder: Path, ready: Callable[[], None]) -> None:
    from emcp_bus.control.watch import apply_on_change

    ready()
    apply_on_change(folder, threading.Event())
