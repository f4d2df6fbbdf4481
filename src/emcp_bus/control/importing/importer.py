"""Merges what a backend offers into the folder, keeping whatever people have written there."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from emcp_bus.config.backends import Backend
from emcp_bus.config.capabilities import Kind, Lifecycle, Manifest
from emcp_bus.config.configuration import Configuration, Definitions
from emcp_bus.config.definitions import definitions_file, format_definitions, parse_definitions
from emcp_bus.config.gates import SEMVER
from emcp_bus.config.loader import draft_files
from emcp_bus.config.problems import ConfigurationError, Problem
from emcp_bus.config.secrets import url_may_hold_secret
from emcp_bus.control.check import problems_of
from emcp_bus.control.editing import block
from emcp_bus.control.importing.proposals import Proposal, folded, manifest_text, name_for, slug
from emcp_bus.control.lifecycle_edits import status_change
from emcp_bus.control.workspace import Workspace
from emcp_bus.errors import BusError
from emcp_bus.registry.comparison import diff_lines, drift_between


@dataclass
class Change:
    name: str
    consequence: str
    diff: list[str]


@dataclass
class Report:
    backend: str
    added: dict[str, Proposal] = field(default_factory=dict)
    """By the name of the new capability."""
    changed: list[Change] = field(default_factory=list)
    unchanged: int = 0
    gone: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """What was left out, and why."""
    notes: list[str] = field(default_factory=list)
    failure: BusError | None = None
    """Why nothing could be read from the backend."""


class Importer:
    """Problems that the folder had before are left to `check`; an import only adds none."""

    def __init__(self, folder: Path, owner: str) -> None:
        self.workspace = Workspace(folder)
        self._owner = owner
        draft = draft_files(self.workspace.files, folder)
        needed = {"bus", "backends", "capabilities", "definitions"}
        if needed & {*draft.broken, *draft.unreadable}:
            raise ConfigurationError(draft.problems)
        self.configuration = draft.configuration
        self._known = {problem.message for problem in problems_of(draft)}

    def declare(self, name: str, settings: dict[str, Any], report: Report) -> Backend:
        """Writes the backend's file, unless it has one, and checks it before anything is run."""
        if existing := self.configuration.backends.get(name):
            self._note_differences(existing, settings, report)
            return existing
        if slug(name) != name or len(name) > 40:
            advice = "Use up to 40 letters, digits, _ and -: it starts each capability's name."
            raise BusError(f"{name} cannot be the name of a backend", advice)
        file = self.workspace.create(f"backends/{name}", block({"name": name, **settings}))
        configuration, problems = self._examine()
        if problems:
            self.workspace.discard(file)
            raise BusError("\n".join(p.message for p in problems), problems[0].advice)
        self.configuration = configuration
        if "$" not in (url := settings.get("url", "")) and url_may_hold_secret(url):
            report.notes.append(f"if the url in {file} holds a key, use $(NAME) and env_from")
        return configuration.backends[name]

    def _note_differences(self, backend: Backend, settings: dict[str, Any], report: Report) -> None:
        source = self.configuration.where("backends", backend.name)
        if backend.type != settings.get("type", "mcp"):
            message = f"{source}: {backend.name} is already a backend of type {backend.type}"
            raise BusError(message, "Choose another --name.")
        written = backend.model_dump(mode="json")
        if differing := [key for key, value in settings.items() if written[key] != value]:
            report.notes.append(f"{source} is left as it is; it differs in {', '.join(differing)}")

    def merge(self, proposals: Iterable[Proposal], report: Report) -> None:
        """All or nothing, so that another backend's import can still be saved."""
        files, configuration = dict(self.workspace.files), self.configuration
        try:
            self._merge(proposals, report)
        except BusError:
            self.workspace.files, self.configuration = files, configuration
            report.added, report.changed = {}, []
            raise

    def _merge(self, proposals: Iterable[Proposal], report: Report) -> None:
        backend = report.backend
        file = self.configuration.sources.get(f"definitions/{backend}", definitions_file(backend))
        definitions = parse_definitions(self.workspace.files.get(file, "{}"), file)
        original = format_definitions(definitions)
        manifests = self._manifests_of(backend)
        edits: dict[str, dict[str, Any]] = {}
        new = []
        for proposal in sorted(proposals, key=lambda p: (p.kind != "tool", p.kind, p.key)):
            if of_it := manifests.pop((proposal.kind, proposal.key), None):
                edits |= _revise(proposal, of_it, definitions, report)
            elif proposal.key in definitions.get(proposal.kind, {}):
                reason = f"its manifest was deleted; to get it back, remove it from {file} too"
                report.skipped.append((proposal.key, reason))
            else:
                new.append(proposal)
        rest = (manifest for of_it in manifests.values() for manifest in of_it)
        report.gone = [manifest.name for manifest in rest if manifest.lifecycle.status != "retired"]
        self.workspace.edit(self.configuration, capabilities=edits)
        created = self._add(new, definitions, report)
        while True:
            if (text := format_definitions(definitions)) != original or new:
                self.workspace.write(file, text)
            self.configuration, problems = self._examine(created.values())
            if not problems:
                return
            self._withdraw(problems, created, definitions, report)

    def _manifests_of(self, backend: str) -> dict[tuple[Kind, str], list[Manifest]]:
        manifests = defaultdict(list)
        for manifest in self.configuration.capabilities.values():
            if manifest.backend.service == backend:
                manifests[manifest.kind, manifest.backend_name].append(manifest)
        return manifests

    def _add(self, new: list[Proposal], definitions: Definitions, report: Report) -> dict[str, str]:
        """Returns the name of the capability in each new file."""
        existing = self.configuration.capabilities.values()
        taken = {folded(name) for m in existing for name in (m.name, m.expose_as) if name}
        domain, created = slug(report.backend), {}
        for proposal in new:
            name = name_for(proposal, domain, taken)
            taken.add(folded(name))
            text = manifest_text(proposal, name, report.backend, self._owner)
            stem = f"capabilities/{domain}/{name.removeprefix(f'{domain}.').replace('.', '-')}"
            created[self.workspace.create(stem, text)] = name
            definitions.setdefault(proposal.kind, {})[proposal.key] = proposal.definition
            report.added[name] = proposal
        return created

    def _withdraw(
        self, problems: list[Problem], created: dict[str, str], kept: Definitions, report: Report
    ) -> None:
        """Leaves out the new capabilities that fail a gate, so that the others can go in."""
        faulty = {(problem.source or "").rpartition(":")[0]: problem for problem in problems}
        if not faulty.keys() & created.keys():
            raise ConfigurationError(problems)
        for file in sorted(faulty.keys() & created.keys()):
            proposal = report.added.pop(created.pop(file))
            self.workspace.discard(file)
            del kept[proposal.kind][proposal.key]
            report.skipped.append((proposal.key, faulty[file].message))

    def _examine(self, fresh: Iterable[str] = ()) -> tuple[Configuration, list[Problem]]:
        """The fresh capabilities face the gates that they will when they are published."""
        draft = draft_files(self.workspace.files, self.workspace.folder)
        configuration = draft.configuration
        manifests = dict(configuration.capabilities)
        for name in manifests.keys() & set(fresh):
            manifests[name] = manifests[name].model_copy(update={"lifecycle": Lifecycle()})
        draft.configuration = replace(configuration, capabilities=manifests)
        return configuration, [p for p in problems_of(draft) if p.message not in self._known]


def _revise(
    proposal: Proposal, manifests: list[Manifest], definitions: Definitions, report: Report
) -> dict[str, dict[str, Any]]:
    """Takes a new definition, and returns the edits that keep it from agents until review."""
    of_kind = definitions.setdefault(proposal.kind, {})
    if (reviewed := of_kind.get(proposal.key)) is None:
        # If it was pinned from the backend, `apply` compares this with the pin.
        of_kind[proposal.key] = proposal.definition
        report.changed += [Change(m.name, "its definition is now on file", []) for m in manifests]
        return {}
    drift = drift_between(proposal.kind, reviewed, proposal.definition)
    if drift is None:
        report.unchanged += len(manifests)
        return {}
    diff = diff_lines(reviewed, proposal.definition)
    stages = {manifest.lifecycle.status for manifest in manifests}
    if "deprecated" in stages or stages == {"retired"}:
        consequence = "it is on its way out, so it keeps the reviewed definition"
        report.changed += [Change(manifest.name, consequence, diff) for manifest in manifests]
        return {}
    of_kind[proposal.key] = proposal.definition
    edits = {}
    for manifest in manifests:
        consequence = f"still in {manifest.lifecycle.status}"
        if manifest.lifecycle.status in ("active", "register"):
            version = _next_version(manifest.version, breaking=drift == "schema")
            edits[manifest.name] = {"version": version, **status_change(manifest, "review")}
            consequence = f"now version {version} and back in review; publish it again"
        report.changed.append(Change(manifest.name, consequence, diff))
    return edits


def _next_version(version: str, breaking: bool) -> str:
    parts = SEMVER.fullmatch(version)
    major, minor = (int(parts[1]), int(parts[2])) if parts else (1, 0)
    return f"{major + 1}.0.0" if breaking else f"{major}.{minor + 1}.0"
