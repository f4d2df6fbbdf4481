"""A capability as the bus serves it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.configuration import Definition
from emcp_bus.registry.comparison import Drift
from emcp_bus.wire.mirrored_headers import Mirror, mirrors_of


@dataclass(frozen=True, slots=True, eq=False)
class Capability:
    manifest: Manifest
    definition: Definition
    """The reviewed one, whatever the backend says today."""
    definition_changed: bool = False
    neighbours: Collection[str] = ()
    """The `backend_name` of each tool that its backend is known to have, in service or not."""
    # What each call asks of the manifest, whose own attributes are several times slower to read.
    name: str = field(init=False)
    backend: str = field(init=False)
    backend_name: str = field(init=False)
    audit_level: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "backend", self.manifest.backend.service)
        for name in ("name", "backend_name", "audit_level"):
            object.__setattr__(self, name, getattr(self.manifest, name))


@lru_cache(maxsize=16384)
def mirrors_for(tool: Capability) -> tuple[Mirror, ...]:
    """The arguments that also travel as headers."""
    try:
        return mirrors_of(tool.definition.get("inputSchema"))
    except ValueError:
        return ()  # Clients drop such a tool, and so send no headers for it.


Catalogue = dict[str, Capability]
"""The active and deprecated capabilities that have a definition, by name."""


@dataclass(frozen=True, slots=True)
class Pin:
    """What one version of a capability has stood for since it first went into service."""

    terms: Mapping[str, str | bool]
    """The parts of the manifest that only a new version may change."""
    definition: Definition | None = None
    """None until the backend has been reached, if the files hold none."""
    drift: Drift | None = None
    observed: Definition | None = None
    """What the backend offers instead, while there is drift."""
    observed_at: float | None = None


Pins = Mapping[tuple[str, str], Pin]
"""By name and version."""
