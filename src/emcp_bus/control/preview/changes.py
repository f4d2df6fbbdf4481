"""Who gains and loses what between two configurations."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Literal

from emcp_bus.config.base import Model, format_duration
from emcp_bus.config.configuration import Configuration
from emcp_bus.control.preview import loosening as looser
from emcp_bus.control.preview.access import Access, loosened
from emcp_bus.enforcement.evaluate import UNPINNED
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.limits.flow import labels_of
from emcp_bus.pdp.checks import Key
from emcp_bus.registry.comparison import drift_between

Effect = Literal["widens", "narrows", "changes"]

_ORDER = ("widens", "narrows", "changes")
_LONGEST_SHOWN = 120
_asked = attrgetter("url", "decision")


def _no_matter(*settings: str) -> dict[str, looser.Looser]:
    return dict.fromkeys(settings, looser.never)


# Any change to a setting that its table does not name counts as widening. Those of no matter
# bear on nobody's access, or are compared by other means.
_PROFILE: dict[str, looser.Looser] = {
    "restrictions.max_transaction_value": looser.higher_ceiling,
    "restrictions.approval_threshold": looser.higher_ceiling,
    "restrictions.approval_window": looser.shorter_window,
    "restrictions.allowed_regions": looser.more_allowed,
    "restrictions.allowed_paths": looser.more_folders,
    "restrictions.denied_customer_classifications": looser.fewer_denied,
    "flow_window": looser.smaller,
    "max_token_lifetime": looser.greater,
    "credential_policy.sender_constrained": looser.smaller,
    **_no_matter("name", "owner", "risk_ceiling", "allowed_tools", "groups", "rules", "limits"),
    **_no_matter("result_filters", "credential_policy.max_token_lifetime"),
}
_CAPABILITY: dict[str, looser.Looser] = {
    "kind": looser.differs,
    "risk_tier": looser.smaller,
    "side_effects": looser.smaller,
    "backend": looser.differs,
    "approval.required": looser.smaller,
    "approval.group": looser.replaced,
    "untrusted_output": looser.smaller,
    "egress": looser.smaller,
    "idempotent": looser.greater,
    "observability.audit_level": looser.differs,
    **_no_matter("version", "domain", "expose_as", "owner", "entitlements", "lifecycle"),
    **_no_matter("data_classification", "facts", "result_filters"),
}
_BACKEND: dict[str, looser.Looser] = {
    "url": looser.differs,
    "command": looser.differs,
    "env_from": looser.more_variables,
    "credential_mode": looser.differs,
    "act_as": lambda old, new: old == "caller" and new != old,
    **dict.fromkeys(("stateless", "allow_sampling", "allow_roots"), looser.greater),
    **dict.fromkeys(("allow_plain_http", "list_as_bus"), looser.greater),
    **_no_matter("timeout", "input_timeout", "idle_timeout", "max_sessions", "protocol"),
}
_BUS: dict[str, looser.Looser] = {
    "environment": lambda old, new: old == "production" and new != old,
    "issuers": looser.more_allowed,
    "opa": lambda old, new: old is not None and (new is None or _asked(old) != _asked(new)),
    "allowed_origins": looser.more_allowed,
    "approvals.expires_after": looser.greater,
    "operators": lambda old, new: new is not None and new != old,
    "audit.retention": lambda old, new: new is not None and (old is None or new < old),
    "definition_check_interval": looser.greater,
    **_no_matter("limits", "approvals.max_pending", "store", "store_env_var"),
}


@dataclass(frozen=True)
class Change:
    effect: Effect
    """What cannot be shown to be no wider counts as widening."""
    subject: str
    description: str
    source: str | None = None
    clients: tuple[str, ...] = ()
    """Those whom it concerns."""


def changes_between(before: Snapshot, after: Snapshot) -> list[Change]:
    """Widening first."""
    old, new = before.configuration, after.configuration
    changes = list(_settings("bus.yaml", _BUS, old.bus, new.bus, new, ("bus",)))
    callers: dict[str, list[str]] = {}
    for (was, now), clients in _clients_by_profiles(old, new).items():
        had, has = Access(before, was), Access(after, now)
        changes += [replace(c, clients=clients) for c in _access_changes(had, has, new)]
        for name in had.relied_on() & has.relied_on():
            callers.setdefault(name, []).extend(clients)
    for name, clients_of_it in sorted(callers.items()):
        found = _capability_changes(before, after, name)
        changes += [replace(change, clients=tuple(sorted(clients_of_it))) for change in found]
    changes += _backend_changes(old, new)
    changes += _clients_counted_apart(old, new)
    changes += _edits(old, new)
    return sorted(changes, key=lambda change: _ORDER.index(change.effect))


def _clients_by_profiles(
    old: Configuration, new: Configuration
) -> dict[tuple[str | None, str | None], tuple[str, ...]]:
    """Grouped by their old and new profile, so that each pair is compared once."""

    def profile_of(configuration: Configuration, issuer: str, client_id: str) -> str | None:
        clients = configuration.clients
        client = clients.get((issuer, client_id)) or clients.get((issuer, "*"))
        return client.profile if client else None

    keys = sorted(old.clients.keys() | new.clients.keys())
    one_issuer = len({issuer for issuer, _ in keys}) == 1
    groups: dict[tuple[str | None, str | None], list[str]] = {}
    for issuer, client_id in keys:
        pair = profile_of(old, issuer, client_id), profile_of(new, issuer, client_id)
        groups.setdefault(pair, []).append(client_id if one_issuer else f"{client_id} ({issuer})")
    return {pair: tuple(clients) for pair, clients in groups.items()}


def _clients_counted_apart(old: Configuration, new: Configuration) -> Iterator[Change]:
    for issuer, client_id in sorted(new.clients.keys() - old.clients.keys()):
        if (issuer, "*") in old.clients:
            description = "leaves the client *, and so has limits and totals of its own"
            source = new.where("clients", issuer, client_id)
            yield Change(
                "widens", new.clients[issuer, client_id].profile, description, source, (client_id,)
            )


def _backend_changes(old: Configuration, new: Configuration) -> Iterator[Change]:
    for name, backend in sorted(new.backends.items()):
        subject, key = f"backend {name}", ("backends", name)
        if name in old.backends:
            yield from _settings(subject, _BACKEND, old.backends[name], backend, new, key)
        else:
            description = "a new program to run" if backend.command else "a new address to call"
            yield Change("widens", subject, description, new.where(*key))


def _access_changes(had: Access, has: Access, new: Configuration) -> Iterator[Change]:
    names = [access.profile.name if access.profile else "no profile" for access in (had, has)]
    subject = " -> ".join(dict.fromkeys(names))
    for description, key in loosened(had, has, forwards=True):
        yield Change("widens", subject, description, new.where(*key))
    for description, key in loosened(has, had, forwards=False):
        yield Change("narrows", subject, description, new.where(*key))
    if had.profile and has.profile:
        key = ("profiles", has.profile.name)
        yield from _settings(subject, _PROFILE, had.profile, has.profile, new, key)


def _capability_changes(before: Snapshot, after: Snapshot, name: str) -> Iterator[Change]:
    was, now = before.catalogue[name], after.catalogue[name]
    old, new, key = was.manifest, now.manifest, ("capabilities", name)
    source = after.configuration.where
    drift = was.definition is not UNPINNED and drift_between(
        new.kind, was.definition, now.definition
    )
    if drift == "schema":
        how = "will be pinned afresh from its backend" if now.definition is UNPINNED else "changes"
        yield Change("widens", name, f"its schema {how}", source(*key, "version"))
    if old == new:
        return
    yield from _settings(name, _CAPABILITY, old, new, after.configuration, key)
    sensitive = ["sensitive" in labels_of(manifest) for manifest in (old, new)]
    if effect := _effect(looser.smaller, *sensitive):
        description = _moved(
            "data_classification", old.data_classification, new.data_classification
        )
        yield Change(effect, name, description, source(*key, "data_classification"))
    for fact in sorted(old.facts.keys() | new.facts.keys()):
        sources = old.facts.get(fact), new.facts.get(fact)
        # An amount lets the approval_threshold stand in for the approver.
        lifts_approval = fact == "amount" and new.approval.required
        if effect := _effect(looser.differs if lifts_approval else looser.replaced, *sources):
            yield Change(
                effect, name, _moved(f"fact {fact}", *sources), source(*key, "facts", fact)
            )


def _settings(
    subject: str,
    table: Mapping[str, looser.Looser],
    old: Model,
    new: Model,
    configuration: Configuration,
    key: Key,
) -> Iterator[Change]:
    for path, is_looser in table.items():
        values = attrgetter(path)(old), attrgetter(path)(new)
        if effect := _effect(is_looser, *values):
            description = _moved(path.removeprefix("restrictions."), *values)
            yield Change(effect, subject, description, configuration.where(*key, *path.split(".")))
    for path in _other_differences(table, old, new):
        # Without the values: an address may hold a secret.
        source = configuration.where(*key, *path.split("."))
        yield Change("widens", subject, f"{path} is changed", source)


def _other_differences(known: Container[str], old: Any, new: Any, path: str = "") -> Iterator[str]:
    if path in known or old == new:
        return
    if isinstance(old, Model) and isinstance(new, Model):
        for name, value in new:
            inner = f"{path}.{name}".lstrip(".")
            yield from _other_differences(known, getattr(old, name), value, inner)
    else:
        yield path


def _effect(is_looser: Callable[[Any, Any], bool], old: Any, new: Any) -> Effect | None:
    if is_looser(old, new):
        return "widens"
    return "narrows" if is_looser(new, old) else None


def _moved(name: str, old: Any, new: Any) -> str:
    shown = _shown(old), _shown(new)
    if max(map(len, shown)) > _LONGEST_SHOWN:
        return f"{name} is changed"
    return f"{name}: {shown[0]} -> {shown[1]}"


def _shown(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, float):
        return format_duration(value)
    if isinstance(value, Model):
        value = value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_shown(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _edits(old: Configuration, new: Configuration) -> Iterator[Change]:
    """Every object that differs at all, whether or not that touches anyone's access."""
    sections: list[tuple[str, str, Mapping[Any, Any], Mapping[Any, Any]]] = [
        ("backend", "backends", old.backends, new.backends),
        ("capability", "capabilities", old.capabilities, new.capabilities),
        ("profile", "profiles", old.profiles, new.profiles),
        ("client", "clients", old.clients, new.clients),
        ("definitions of", "definitions", old.definitions, new.definitions),
    ]
    if old.bus != new.bus:
        yield Change("changes", "bus.yaml", _edit(old.bus, new.bus))
    for noun, section, was, now in sections:
        for name in sorted(was.keys() | now.keys()):
            if was.get(name) != now.get(name):
                path = name if isinstance(name, tuple) else (name,)
                edit = _edit(was.get(name), now.get(name))
                yield Change("changes", f"{noun} {path[-1]}", edit, new.where(section, *path))


def _edit(old: Any, new: Any) -> str:
    if old is None or new is None:
        return "added" if old is None else "removed"
    was, now = dict(old), dict(new)
    return "edited: " + ", ".join(key for key in was | now if was.get(key) != now.get(key))
