"""Which worker serves a caller, where a backend keeps state in one worker's session or process."""

from typing import Any

from emcp_bus.enforcement.enforcer import Enforcer
from emcp_bus.entitlement.menu import Entry, Menu
from emcp_bus.fabric.messages import as_object
from emcp_bus.gateway.completion import REFERENCES
from emcp_bus.gateway.legacy.endpoint import MAX_BATCH
from emcp_bus.gateway.params import KINDS, LONGEST_URI
from emcp_bus.gateway.peers import Peers
from emcp_bus.identity.caller import Caller
from emcp_bus.wire.mirrored_headers import NAME_PARAM


class Homes:
    """Gives the worker to hand a request to, or None to serve it here. It checks nothing."""

    def __init__(self, enforcer: Enforcer, peers: Peers) -> None:
        self._enforcer = enforcer
        self._peers = peers

    def for_message(self, caller: Caller, message: Any) -> int | None:
        if (home := self._peers.home_of(caller)) is not None:
            menu = self._enforcer.snapshot.menu_for(caller)
            for each in message[:MAX_BATCH] if type(message) is list else (message,):
                if (entry := _target(menu, as_object(each))) and self._keeps_state(entry):
                    return home
        return None

    def for_stream(self, caller: Caller) -> int | None:
        """A backend tells of an update in the session that made it."""
        if (home := self._peers.home_of(caller)) is not None:
            for entry in self._enforcer.snapshot.menu_for(caller).entries:
                if entry.capability.manifest.kind == "resource" and self._keeps_state(entry):
                    return home
        return None

    def _keeps_state(self, entry: Entry) -> bool:
        return self._enforcer.fabric.keeps_state(entry.capability.backend)


def _target(menu: Menu, message: dict[str, Any]) -> Entry | None:
    method, params = message.get("method"), as_object(message.get("params"))
    if method == "completion/complete":
        params = as_object(params.get("ref"))
        kind, key = REFERENCES.get(str(params.get("type")), (None, ""))
    elif type(method) is str:
        kind, key = KINDS.get(method), NAME_PARAM.get(method, "")
    else:
        return None
    name = params.get(key)
    return (
        menu.find(kind, name) if kind and type(name) is str and len(name) <= LONGEST_URI else None
    )
