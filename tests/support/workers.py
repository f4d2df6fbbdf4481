"""Enforcers on a real store, without the HTTP around them."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace
from sqlalchemy import select, update

from emcp_bus.config.loader import load_bus
from emcp_bus.control.actor import os_user
from emcp_bus.control.apply import apply_at_start, apply_folder
from emcp_bus.enforcement.enforcer import Ending, Enforcer
from emcp_bus.store.database import open_store
from emcp_bus.store.tables import approvals, audit_events
from emcp_bus.wire.json import decode
from tests.support import write_files
from tests.support.policies import AGENT, call_of, files_of

SECRET = "a secret key for the tests that is long enough"
RESULT = b'{"content":[]}'


class Workers:
    def __init__(self, folder, address, stack):
        self.folder, self.address, self._stack = folder, address, stack
        self.enforcers = []

    async def start(self, capabilities, profiles=None, clients=None, bus=None, count=2):
        bus = (bus or {}) | ({"store": self.address} if self.address else {})
        write_files(self.folder, files_of(capabilities, profiles, clients, bus))
        self.store = self._open()
        if self.enforcers:
            apply_folder(self.folder, self.store, os_user())
        else:
            apply_at_start(self.folder, self.store)
        return await self.restart(count)

    async def restart(self, count=2):
        await self.stop()
        self.enforcers = [await Enforcer(self._open()).__aenter__() for _ in range(count)]
        return self

    async def stop(self):
        while self.enforcers:
            await self.enforcers.pop().__aexit__()

    def _open(self):
        return self._stack.enter_context(open_store(self.folder, load_bus(self.folder)))

    async def admit(self, arguments=None, name="shop.act", caller=AGENT, on=0, **fields):
        call = replace(call_of(arguments, name), **fields)
        return await self.enforcers[on].admit(caller, call)

    async def finish(self, admission, status="completed", result=RESULT, on=0):
        pending = self.enforcers[on].finish(admission, Ending(status, result))
        return pending and await pending

    async def call(self, *parts, on=0, **named):
        """The reason of the decision; an allowed call also completes."""
        admission = await self.admit(*parts, on=on, **named)
        if admission.decision.outcome == "ALLOW" and admission.ruling.stored_result is None:
            await self.finish(admission, on=on)
        return admission.decision.reason

    async def race(self, count, *parts, **named):
        turns = (n % len(self.enforcers) for n in range(count))
        return await asyncio.gather(*(self.admit(*parts, on=on, **named) for on in turns))

    def answer(self, admission, status):
        with self.store.write() as db:
            held = approvals.c.id == admission.decision.approval_id
            assert db.execute(update(approvals).where(held).values(status=status)).rowcount

    def events(self, *types):
        with self.store.read() as db:
            bodies = db.scalars(select(audit_events.c.body).order_by(audit_events.c.id))
            found = [decode(body.encode()) for body in bodies]
        return [event for event in found if event["event_type"].startswith(types)]


@pytest.fixture(params=["sqlite", "postgresql"])
def store_address(request, monkeypatch):
    monkeypatch.setenv("EMCP_SECRET_KEY", SECRET)
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


@pytest.fixture
async def workers(tmp_path, store_address):
    async with AsyncExitStack() as stack:
        running = Workers(tmp_path, store_address, stack)
        yield running
        await running.stop()
