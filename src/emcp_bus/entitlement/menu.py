"""What one caller may list and call."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from math import inf
from typing import Any

from emcp_bus.config.capabilities import Kind, Manifest
from emcp_bus.config.clients import Client
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.patterns import matcher
from emcp_bus.config.profiles import Profile
from emcp_bus.entitlement.ceiling import ceilings, served_until, wire_name
from emcp_bus.entitlement.resources import Located, ResourceIndex
from emcp_bus.registry.capability import Capability, Catalogue
from emcp_bus.wire.json import canonical

_MENUS_KEPT = 8192
_NO_GROUPS: frozenset[str] = frozenset()


def version_of(value: Any) -> str:
    """A short name for a JSON value, the same on every worker."""
    return sha256(canonical(value)).hexdigest()[:16]


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    wire_name: str
    capability: Capability


class Menu:
    """Immutable, and shared by all callers who see the same."""

    def __init__(
        self, entries: Iterable[Entry], resources: ResourceIndex, policy_version: str
    ) -> None:
        self.entries = tuple(entries)
        self.by_name = {entry.capability.name: entry for entry in self.entries}
        self.policy_version = policy_version
        self.entitlement_version = version_of(
            [f"{name}@{entry.capability.manifest.version}" for name, entry in self.by_name.items()]
        )
        self._resources = resources
        self._by_wire_name = {
            (entry.capability.manifest.kind, entry.wire_name): entry for entry in self.entries
        }

    def find(self, kind: Kind, name: str) -> Entry | None:
        """By wire name; a resource by its URI, or by the text of its template."""
        entry = self._by_wire_name.get((kind, name))
        if entry is None and kind == "resource" and (located := self.locate(name)):
            return self.by_name[located.name]
        return entry

    def locate(self, uri: str) -> Located | None:
        """What reading or subscribing to this URI would touch, if that is on the menu."""
        return self._resources.locate(uri, self.by_name)


EMPTY_MENU = Menu((), ResourceIndex(()), "")


class Menus:
    """Every profile's ceiling, and the menus cut from it so far."""

    def __init__(
        self, configuration: Configuration, catalogue: Catalogue, policy_versions: dict[str, str]
    ) -> None:
        manifests = [capability.manifest for capability in catalogue.values()]
        self.ceilings = {
            profile: [catalogue[manifest.name] for manifest in admitted]
            for profile, admitted in ceilings(configuration.profiles, manifests).items()
        }
        self.resources = ResourceIndex(configuration.capabilities.values())
        self._policy_versions = policy_versions
        self._sunsets = sorted(set(map(served_until, manifests)) - {inf})
        self._cut: dict[tuple[Any, ...], Menu] = {}
        self._manifests = configuration.capabilities
        self._declared: dict[tuple[Kind, str], dict[str, Manifest]] = {}

    def declared(self, kind: Kind, client: Client) -> dict[str, Manifest]:
        """Every manifest of that kind, granted or not, by the name that this client would send."""
        key = kind, client.tool_names
        if key not in self._declared:
            alike = (manifest for manifest in self._manifests.values() if manifest.kind == kind)
            self._declared[key] = {wire_name(each, client.tool_names): each for each in alike}
        return self._declared[key]

    def menu(
        self,
        client: Client,
        profile: Profile,
        groups: frozenset[str],
        revoked: frozenset[str],
        now: float | None = None,
    ) -> Menu:
        groups = groups.intersection(profile.groups) if profile.groups else _NO_GROUPS
        now = time.time() if now is None else now
        key = (profile.name, client.tool_names, groups, revoked, bisect_right(self._sunsets, now))
        menu = self._cut.get(key)
        if menu is None:
            allows = allowed_to(profile, groups)
            entries = (
                Entry(wire_name(capability.manifest, client.tool_names), capability)
                for capability in self.ceilings[profile.name]
                if capability.name not in revoked
                and now < served_until(capability.manifest)
                and allows(capability.name)
            )
            menu = Menu(entries, self.resources, self._policy_versions[profile.name])
            if len(self._cut) >= _MENUS_KEPT:
                self._cut.clear()
            self._cut[key] = menu
        return menu


def allowed_to(profile: Profile, groups: frozenset[str]) -> Callable[[str], bool]:
    """Tells whether a token with these groups may call a capability of the profile's ceiling."""
    if profile.groups is None:
        return lambda _: True
    return matcher(tuple(each for group in groups for each in profile.groups.get(group, ())))
