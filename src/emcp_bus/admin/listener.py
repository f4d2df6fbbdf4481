"""The admin port's server, on the gateway's connections, which bound a request's size and time."""

from typing import Any

import uvloop

from emcp_bus.config.bus import Bus
from emcp_bus.gateway.listening import Port
from emcp_bus.gateway.port_server import PortServer

_GRACE = 2


def listen(app: Any, port: Port, bus: Bus) -> None:
    """Until SIGTERM."""
    uvloop.run(PortServer(app, bus, port, _GRACE).serve())
