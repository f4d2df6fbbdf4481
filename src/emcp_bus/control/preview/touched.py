"""Whose calls a change could decide differently. In doubt, everybody's."""

from emcp_bus.config.capabilities import LookupFact, Manifest
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.identity.caller import Caller
from emcp_bus.wire.json import encode


class Touched:
    """Totals are kept for each client, so the calls of the others bear on nothing that differs."""

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        old, new = before.configuration, after.configuration
        edited = _edited_manifests(before, after)
        looked_up = {
            source.lookup
            for manifest in (*old.capabilities.values(), *new.capabilities.values())
            for source in manifest.facts.values()
            if isinstance(source, LookupFact)
        }
        # These two serve or hide things even for profiles that they do not admit.
        self._everybody = old.bus != new.bus or any(
            manifest.kind == "resource" or manifest.name in looked_up for manifest in edited
        )
        admitted = {profile for manifest in edited for profile in manifest.entitlements}
        was, now = before.registrations, after.registrations
        self._keys = was.keys() | now.keys()
        self._touched = {
            key
            for key in self._keys
            if was.get(key) != now.get(key) or was[key][1].name in admitted
        }
        # A client that joins or leaves `*` changes the totals of all that it catches.
        self._touched |= {(issuer, "*") for issuer, _ in was.keys() ^ now.keys()}

    def __contains__(self, caller: Caller) -> bool:
        key = caller.issuer, caller.client_id
        return self._everybody or (key if key in self._keys else (key[0], "*")) in self._touched


def _edited_manifests(before: Snapshot, after: Snapshot) -> list[Manifest]:
    """The old and the new one of each capability that differs in any way."""
    old, new = before.configuration.capabilities, after.configuration.capabilities
    return [
        manifests[name]
        for name in old.keys() | new.keys()
        if old.get(name) != new.get(name) or _served(before, name) != _served(after, name)
        for manifests in (old, new)
        if name in manifests
    ]


def _served(snapshot: Snapshot, name: str) -> tuple[bytes, bool] | None:
    if (capability := snapshot.catalogue.get(name)) is None:
        return None
    # As bytes, since to Python `true` equals 1.
    return encode(capability.definition), capability.definition_changed
