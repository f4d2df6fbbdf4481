"""A whole configuration folder, as one value."""

from dataclasses import dataclass, field
from typing import Any

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import Bus
from emcp_bus.config.capabilities import Kind, Manifest
from emcp_bus.config.clients import Client
from emcp_bus.config.profiles import Profile

Definition = dict[str, Any]
"""A tool, prompt, resource or resource template, as an MCP list shows it."""

KeyPath = tuple[str | int, ...]
"""The way to a key: its section, its object's name, and the keys within."""

Definitions = dict[Kind, dict[str, Definition]]
"""One backend's definitions, by kind and by `Manifest.backend_name`."""


@dataclass(frozen=True)
class Configuration:
    bus: Bus
    backends: dict[str, Backend] = field(default_factory=dict)
    capabilities: dict[str, Manifest] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=dict)
    clients: dict[tuple[str, str], Client] = field(default_factory=dict)
    """By issuer name and client id."""
    definitions: dict[str, Definitions] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The "file:line" of each key, by a path such as "profiles/Sales.Read/rules/0"."""
    _found: dict[KeyPath, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def where(self, *path: str | int) -> str | None:
        """The "file:line" of that key, or of the nearest one above it that was written."""
        # Remembered, since a replay asks for each step of each call.
        if source := self._found.get(path):
            return source
        for length in range(len(path), 0, -1):
            if source := self.sources.get("/".join(map(str, path[:length]))):
                return self._found.setdefault(path, source)
        return None

    def definition_of(self, manifest: Manifest) -> Definition | None:
        of_backend = self.definitions.get(manifest.backend.service, {})
        return of_backend.get(manifest.kind, {}).get(manifest.backend_name)
