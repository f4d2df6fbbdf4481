"""Facts that the bus asks a backend for, instead of believing the caller."""

import time
from typing import Any

from cachetools import TLRUCache

from emcp_bus.audit.events import Event, event, keyed_hash
from emcp_bus.config.bus import Opa
from emcp_bus.enforcement.ledger import Ledger
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.errors import BusError
from emcp_bus.fabric.backend import BackendRpcError, Forwarding
from emcp_bus.fabric.fabric import Fabric
from emcp_bus.identity.caller import Caller
from emcp_bus.pdp.opa import OpaAnswer, OpaClient
from emcp_bus.registry.capability import Capability
from emcp_bus.store.keyring import Keyring
from emcp_bus.wire.json import Result, decode

_CACHE_BYTES = 16 * 1024 * 1024
_ENTRY_OVERHEAD = 512


class LiveSources:
    """What an evaluation may ask of the world."""

    def __init__(self, fabric: Fabric, ledger: Ledger, keyring: Keyring) -> None:
        self._fabric = fabric
        self._ledger = ledger
        self._keyring = keyring
        self._opa = OpaClient()
        self._acting_as_caller: set[str] = set()
        self._cache: TLRUCache[object, tuple[bytes, float]] = TLRUCache(
            _CACHE_BYTES,
            ttu=lambda _, entry, now: now + entry[1],
            timer=time.monotonic,
            getsizeof=lambda entry: len(entry[0]) + _ENTRY_OVERHEAD,
        )

    def configure(self, snapshot: Snapshot) -> None:
        backends = snapshot.configuration.backends.values()
        self._acting_as_caller = {each.name for each in backends if each.act_as == "caller"}
        self._cache.clear()

    async def close(self) -> None:
        await self._opa.close()

    async def ask_opa(self, settings: Opa, document: dict[str, Any]) -> OpaAnswer:
        return await self._opa.ask_opa(settings, document)

    async def look_up(
        self,
        capability: Capability,
        arguments: dict[str, Any],
        caller: Caller,
        cache_seconds: float,
    ) -> Any:
        digest = keyed_hash(arguments, self._keyring)
        key = caller.key, capability, digest, cache_seconds
        if (entry := self._cache.get(key)) is None:
            entry = await self._recorded_call(capability, arguments, caller, digest), cache_seconds
            if len(entry[0]) < _CACHE_BYTES // 16:
                self._cache[key] = entry
        try:
            return decode(entry[0])
        except ValueError:
            raise BusError("its result is not well-formed JSON") from None

    async def _recorded_call(
        self, capability: Capability, arguments: dict[str, Any], caller: Caller, digest: str
    ) -> bytes:
        def event_of(event_type: str, **payload: str) -> Event:
            return event(
                event_type,
                issuer=caller.issuer,
                client_id=caller.client_id,
                subject=caller.subject,
                tool=capability.name,
                payload={"arguments_hash": digest, **payload},
            )

        if not await self._ledger.ask(event_of("fact_lookup")):
            raise BusError("it could not be recorded")
        try:
            return _structured(await self._call(capability, arguments, caller))
        except BusError as error:
            self._ledger.record(event_of("fact_lookup_failed", detail=error.message))
            raise

    async def _call(
        self, capability: Capability, arguments: dict[str, Any], caller: Caller
    ) -> Result:
        backend = capability.backend
        # In a session of its own where it can be, which the caller's calls cannot have prepared.
        asker = caller if backend in self._acting_as_caller else None
        forwarding = Forwarding(asker, await self._fabric.credentials(backend, asker), capability)
        params = {"name": capability.backend_name, "arguments": arguments}
        try:
            return await self._fabric.connection(backend).request("tools/call", params, forwarding)
        except BackendRpcError as error:
            raise BusError(f"JSON-RPC error {error.error.get('code')}") from None


def _structured(result: Result) -> bytes:
    """The structured content, or else the text of the only content block."""
    try:
        members = {name: decode(bytes(member)) for name, member in result.items()}
    except ValueError:
        raise BusError("its result is not well-formed JSON") from None
    if members.get("isError") or members.get("resultType", "complete") != "complete":
        raise BusError("the tool answered with an error, or asked for input")
    if members.get("structuredContent") is not None:
        return bytes(result["structuredContent"])
    match members.get("content"):
        case [{"type": "text", "text": str(text)}]:
            return text.encode()
    raise BusError("its result has no structured content")
