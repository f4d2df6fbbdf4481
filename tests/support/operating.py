"""A folder and its store, on SQLite and on PostgreSQL, as an operator handles them."""

import asyncio
import shutil

import pytest

from emcp_bus.audit.chain import record
from emcp_bus.audit.search import Filter, search
from emcp_bus.config.loader import load_bus
from emcp_bus.control.actor import Actor
from emcp_bus.control.apply import apply_folder
from emcp_bus.enforcement.follower import SnapshotReader
from emcp_bus.store.database import open_store
from emcp_bus.wire.json import decode
from tests.support import write_files
from tests.support.commands import emcp
from tests.support.policies import capability, files_of

ALICE, BOB = Actor("alice", "corp"), Actor("bob", "corp")


async def eventually(condition):
    """As `wait_until`, without stopping the event loop."""
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value


def rewrite(folder, address, capabilities, profiles=None, clients=None, bus=None, **more):
    shutil.rmtree(folder / "definitions", ignore_errors=True)
    bus = (bus or {}) | ({"store": address} if address else {})
    return write_files(folder, files_of(capabilities, profiles, clients, bus, **more))


class Site:
    def __init__(self, folder, address):
        self.folder, self.address = folder, address
        self.write([capability()])
        self.store = open_store(folder, load_bus(folder))

    def write(self, *parts, **named):
        """Without a `url`, the backend refuses connections."""
        rewrite(self.folder, self.address, *parts, **named)

    def apply(self, *parts, actor=ALICE, **named):
        self.write(*parts, **named)
        return apply_folder(self.folder, self.store, actor)

    def reopen(self):
        self.store.close()
        self.store = open_store(self.folder, load_bus(self.folder))

    def emcp(self, *arguments, **expected):
        return emcp(*arguments, folder=self.folder, **expected)

    def snapshot(self):
        return SnapshotReader(self.store).read()

    def record(self, *events):
        """Writes them as one chain."""
        with self.store.write() as db:
            record(db, self.store.keyring, events)
        return events

    def execute(self, statement):
        with self.store.write() as db:
            assert db.execute(statement).rowcount

    def events(self, *types):
        return [decode(found.body.encode()) for found in search(self.store, Filter(types=types))]


@pytest.fixture
def site(tmp_path, store_address):
    made = Site(tmp_path, store_address)
    yield made
    made.store.close()
