"""The gateway as a whole: a supervisor, its workers, and whatever runs beside them."""

import gc
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path

from emcp_bus.config.bus import Bus
from emcp_bus.gateway.listening import Port, allow_many_connections
from emcp_bus.gateway.supervisor import Child, Supervisor
from emcp_bus.telemetry.readings import readings_folder


def run_gateway(
    folder: Path,
    bus: Bus,
    port: Port,
    *,
    workers: int,
    companions: Iterable[Child],
    on_ready: Callable[[], None],
) -> None:
    """Returns after a signal to stop. It forks, so the caller holds no thread and no open store."""
    allow_many_connections()
    if workers > 1:
        import_module("emcp_bus.gateway.worker")  # So that they share one copy of their code.
    sockets = Path(tempfile.mkdtemp(prefix="emcp-"))
    if workers == 1:
        sockets.rmdir()  # Only its name is needed.
    readings_folder().mkdir(mode=0o700)

    def work(number: int, ready: Callable[[], None]) -> None:
        from emcp_bus.gateway.peers import Peers
        from emcp_bus.gateway.worker import Worker

        Worker(folder, bus, port, Peers(sockets, workers, number)).run(ready)

    children = [Child(f"worker {n + 1}", partial(work, n), port.socket) for n in range(workers)]
    clean_up = partial(_remove, sockets, readings_folder())
    gc.freeze()  # Or a child's collector would write to, and so copy, each page that it shares.
    Supervisor([*children, *companions], clean_up).run(on_ready)


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
