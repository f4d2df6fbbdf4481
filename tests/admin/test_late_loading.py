"""What a replica loads for a scrape. A fresh interpreter shows that."""

import subprocess
import sys

SCRAPE = """
import asyncio, sys, httpx2
import emcp_bus.admin.listener, emcp_bus.admin.server
from emcp_bus.admin.front import build_front
from emcp_bus.admin.plane import Plane
from emcp_bus.config.bus import Bus

bus = Bus(environment="dev", issuers=[{"name": "local", "builtin": True}])
transport = httpx2.ASGITransport(build_front(Plane(None, bus, on_loopback=True)))
reply = asyncio.run(httpx2.AsyncClient(transport=transport).get("http://localhost/metrics"))
print(reply.status_code, *sys.modules)
"""


def test_a_scrape_loads_neither_the_console_nor_the_policy():
    printed = subprocess.check_output([sys.executable, "-c", SCRAPE], text=True)
    status, *modules = printed.split()

    assert status == "200"
    assert not {"fastapi", "jinja2", "aiohttp", "emcp_bus.enforcement"} & set(modules)
