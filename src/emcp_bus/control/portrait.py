"""All that the files and the store know about one capability."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.configuration import Definition
from emcp_bus.config.problems import did_you_mean
from emcp_bus.control.lifecycle_edits import readable
from emcp_bus.control.times import utc
from emcp_bus.entitlement.ceiling import ceilings
from emcp_bus.errors import BusError
from emcp_bus.registry.comparison import diff_lines
from emcp_bus.registry.lifecycle import Step, steps_of
from emcp_bus.registry.pins import load_pins
from emcp_bus.store.database import open_store, store_exists


@dataclass
class Portrait:
    manifest: Manifest
    source: str | None
    definition: Definition | None
    profiles: list[str]
    clients: list[str]
    drift: str | None = None
    diff: list[str] = field(default_factory=list)
    """From the reviewed definition to what the backend offers now."""
    history: list[dict[str, str]] = field(default_factory=list)

    def details(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "manifest"}


def portrait_of(folder: Path, name: str) -> Portrait:
    configuration = readable(folder)
    manifest = configuration.capabilities.get(name)
    if manifest is None:
        advice = did_you_mean(name, configuration.capabilities) or "See emcp registry list."
        raise BusError(f"there is no capability {name}", advice)
    granted = {p for p, found in ceilings(configuration.profiles, [manifest]).items() if found}
    portrait = Portrait(
        manifest,
        configuration.where("capabilities", name),
        configuration.definition_of(manifest),
        sorted(granted),
        sorted(c.client_id for c in configuration.clients.values() if c.profile in granted),
    )
    if store_exists(folder, configuration.bus):
        with open_store(folder, configuration.bus) as store, store.read() as db:
            portrait.history = [_row(step) for step in steps_of(db, name)]
            if pin := load_pins(db, [name]).get((name, manifest.version)):
                portrait.definition = portrait.definition or pin.definition
                portrait.drift = pin.drift
                if pin.definition and pin.observed:
                    portrait.diff = diff_lines(pin.definition, pin.observed)
    return portrait


def _row(step: Step) -> dict[str, str]:
    at = utc(step.at)
    return {"at": at, "version": step.version, "status": step.status, "actor": step.actor}
