"""A backend on the official SDK whose tools a test can change, and which remembers what ran."""

import threading
from contextlib import contextmanager

import anyio
import httpx2
import mcp_types as types
from mcp.server.mcpserver import Context, MCPServer

from emcp_bus.demo.client import send
from tests.support import serve_asgi
from tests.support.policies import capability


def tool(name, description="Does something.", **properties):
    schema = {"type": "object", "properties": properties or {"n": {"type": "integer"}}}
    return {"name": name, "description": description, "inputSchema": schema}


def unpinned(name="shop.act", tier="R2", **fields):
    """A manifest that leaves its definition to be pinned from the backend."""
    return capability(name, tier, definition=None, **fields)


class Shop(MCPServer):
    def __init__(self, tools):
        super().__init__("shop", log_level=None)
        self.offered = {}
        self.offer(*tools)
        self.ran = []
        self.listings = 0
        self.may_finish = threading.Event()
        self.may_finish.set()
        self.url = None

    def offer(self, *tools):
        self.offered |= {each["name"]: each for each in tools}

    def announce_change(self):
        with httpx2.Client(trust_env=False, timeout=60) as http:
            assert send(http, self.url, None, "tools/call", {"name": "announce"}).ok

    async def list_tools(self):
        self.listings += 1
        return [types.Tool.model_validate(each) for each in self.offered.values()]

    async def call_tool(self, name, arguments, context: Context = None):
        if name == "announce":
            await context.notify_tools_changed()
        else:
            self.ran.append((name, arguments))
            while not self.may_finish.is_set():
                await anyio.sleep(0.02)
        return types.CallToolResult(content=[types.TextContent(text="done")])


@contextmanager
def open_shop(*tools, port=0):
    shop = Shop(tools)
    with serve_asgi(shop.streamable_http_app(), port) as base_url:
        shop.url = f"{base_url}/mcp"
        try:
            yield shop
        finally:
            shop.may_finish.set()
