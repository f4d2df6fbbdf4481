"""What applying a folder would change."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from emcp_bus.config.configuration import Configuration
from emcp_bus.config.folder import read_files
from emcp_bus.config.problems import ConfigurationError, Problem
from emcp_bus.control.check import check_files, check_folder
from emcp_bus.control.preview.changes import Change, changes_between
from emcp_bus.control.preview.explain import applied_store
from emcp_bus.control.preview.recorded import recorded_calls
from emcp_bus.control.preview.rehearsal import draft_snapshot
from emcp_bus.control.preview.replay import Replay, replay
from emcp_bus.errors import BusError
from emcp_bus.registry.pins import load_pins
from emcp_bus.registry.revisions import load_current
from emcp_bus.registry.revocation_list import load_revocations
from emcp_bus.registry.versions import new_pins, version_problems
from emcp_bus.store.database import Store


@dataclass(frozen=True)
class Plan:
    against: str
    changes: list[Change]
    replay: Replay | None = None
    problems: list[Problem] = field(default_factory=list)
    """What would make `emcp apply` refuse the files."""

    @property
    def widens(self) -> bool:
        return any(change.effect == "widens" for change in self.changes)


def plan_folder(folder: Path, since: float, against: Path | None = None) -> Plan:
    """Calls recorded since `since` are replayed. Runs an event loop of its own."""
    wanted = check_folder(folder)
    if against is not None:
        try:
            # Read as if they lay in the folder, or each relative path would count as changed.
            return plan_between(check_files(read_files(against), folder), wanted, str(against))
        except ConfigurationError as error:
            raise BusError(f"In {against}, {error.message}") from None
    with applied_store(folder) as store:
        if store is None:
            return plan_between(Configuration(wanted.bus), wanted, "an empty bus")
        return plan_for_store(store, wanted, since)


def plan_between(old: Configuration, new: Configuration, name: str) -> Plan:
    pins = new_pins(old, {})
    changes = changes_between(draft_snapshot(old), draft_snapshot(new, pins))
    return Plan(name, changes, problems=list(version_problems(new, pins)))


def plan_for_store(store: Store, wanted: Configuration, since: float) -> Plan:
    with store.read() as db:
        current, pins, revocations = load_current(db), load_pins(db), load_revocations(db)
    if current is None:
        raise BusError("No configuration has been applied to this store.", "Run emcp apply.")
    revision, in_force = current
    # Revocations bear on the replay alone: `emcp restore` can lift one at any time.
    before, after = (draft_snapshot(each, pins, revocations) for each in (in_force, wanted))
    changes = changes_between(before, after)
    replayed = asyncio.run(replay(before, after, recorded_calls(store, since))) if changes else None
    return Plan(f"revision {revision}", changes, replayed, list(version_problems(wanted, pins)))
