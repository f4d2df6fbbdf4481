"""The publishing gates that need no network. Every manifest passes them, whatever its stage."""

import re
from collections.abc import Iterator

from emcp_bus.config.backends import Backend
from emcp_bus.config.capabilities import LookupFact, Manifest
from emcp_bus.config.draft import Draft
from emcp_bus.config.rest import Layout, implied_definition, layout_of

Failure = tuple[str, str, str | None]
"""The path of the key, what is wrong with it, and advice."""

MAX_NAME = 128

_NAME = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)+")
_NUMBER = "(?:0|[1-9][0-9]*)"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_REST_PATH = re.compile(r"/(?:[^\s?#{}\\]|\{[^\s/{}]+\})*")


def check_manifests(draft: Draft) -> None:
    for manifest in draft.configuration.capabilities.values():
        for key, message, advice in (
            *_identity(manifest),
            *_risk(manifest),
            *_route(manifest, draft),
            *_entitlements(manifest, draft),
            *_lookups(manifest, draft),
            *_lifecycle(manifest),
        ):
            path = ("capabilities", manifest.name, *key.split("/"))
            draft.report(path, f"{manifest.name}: {message}", advice)
    _check_shared_routes(draft)


def _identity(manifest: Manifest) -> Iterator[Failure]:
    if len(manifest.name) > MAX_NAME:
        yield "name", f"the name is longer than {MAX_NAME} characters", None
    elif not _NAME.fullmatch(manifest.name):
        advice = "Use letters, digits, _ and -, as in sales.customer.get."
        yield "name", "the name must be <domain>.<capability>", advice
    elif manifest.domain is not None and not manifest.name.startswith(f"{manifest.domain}."):
        yield "domain", f"the name does not start with its domain, {manifest.domain}", None
    if not SEMVER.fullmatch(manifest.version):
        yield "version", f"version {manifest.version} is not SemVer", "Write one like 1.0.0."
    if not manifest.owner.strip():
        yield "owner", "it needs an owner", None


def _risk(manifest: Manifest) -> Iterator[Failure]:
    tier = manifest.risk_tier
    if manifest.side_effects != (tier >= "R2"):
        message = (
            f"risk_tier {tier} disagrees with side_effects: {str(manifest.side_effects).lower()}"
        )
        advice = "R0 and R1 only read; R2, R3 and R4 have side effects."
        yield "risk_tier", message, advice
    elif manifest.side_effects and manifest.kind != "tool":
        yield "side_effects", f"a {manifest.kind} cannot have side effects", "Use R0 or R1."
    elif not manifest.side_effects and manifest.backend.method in ("PUT", "PATCH", "DELETE"):
        yield "side_effects", f"{manifest.backend.method} has side effects", "Use R2 or above."
    if tier >= "R3" and not manifest.approval.required:
        yield "risk_tier", f"{tier} needs approval", "Add approval: {required: true}."


def _route(manifest: Manifest, draft: Draft) -> Iterator[Failure]:
    backends = draft.configuration.backends
    service = manifest.backend.service
    if service in backends:
        yield from list(_route_keys(manifest, backends[service])) or _layout(manifest, draft)
    elif draft.lacks("backends", service, backends):
        advice = draft.suggestion(service, backends) or "Declare it in backends/."
        yield "backend/service", f"there is no backend {service}", advice


def _route_keys(manifest: Manifest, backend: Backend) -> Iterator[Failure]:
    route = manifest.backend
    if backend.type == "rest" and manifest.kind != "tool":
        yield "kind", f"{backend.name} is a REST backend, which has only tools", None
        return
    by_kind = {"tool": ["tool"], "prompt": ["prompt"], "resource": ["uri"]}
    wanted = ["method", "path"] if backend.type == "rest" else by_kind[manifest.kind]
    what = f"a {manifest.kind} on the {backend.type.upper()} backend {backend.name}"
    for key in ("tool", "prompt", "uri", "method", "path", "query"):
        given = getattr(route, key)
        if given is not None and ("path" if key == "query" else key) not in wanted:
            advice = f"It takes {' and '.join(wanted)}."
            yield f"backend/{key}", f"backend.{key} does not fit {what}", advice
        elif not given and key in wanted and key not in ("tool", "prompt"):
            yield "backend", f"{what} needs backend.{key}", None
    if route.path and not is_rest_path(route.path):
        advice = "Write one like /invoices/{id}, with no query and no dot segments."
        if "?" in route.path:
            advice = "Name its query parameters in backend.query, as in [status, limit]."
        yield "backend/path", f"{route.path} is not a path under the backend's url", advice


def _layout(manifest: Manifest, draft: Draft) -> Iterator[Failure]:
    if manifest.backend.path:
        definition = draft.configuration.definition_of(manifest) or implied_definition(manifest)
        try:
            layout = layout_of(manifest.backend.path, definition)
        except ValueError as error:
            yield "backend", f"its definition does not make a request: {error}", None
        else:
            yield from _query(manifest, layout)


def _query(manifest: Manifest, layout: Layout) -> Iterator[Failure]:
    """What a reviewer reads in `query` must be just what the tool takes."""
    route = manifest.backend
    if route.query is None:
        return
    taken = {each.name for each in layout.parameters.values() if each.location == "query"}
    if odd := taken ^ set(route.query):
        advice = "A name cannot be body or in the path. With a definition on file, drop query."
        yield "backend/query", f"query and the tool's arguments differ on {min(odd)}", advice


def _check_shared_routes(draft: Draft) -> None:
    first: dict[tuple[str, str], Manifest] = {}
    for manifest in draft.configuration.capabilities.values():
        other = first.setdefault((manifest.backend.service, manifest.backend_name), manifest)
        if manifest.backend.path and other.backend.query != manifest.backend.query:
            draft.report(
                ("capabilities", manifest.name, "backend", "query"),
                f"{manifest.name}: {other.name} has this route with another query",
                "They share one definition, so give both the same list.",
            )


def is_rest_path(path: str) -> bool:
    return bool(_REST_PATH.fullmatch(path)) and not {".", ".."} & set(path.split("/"))


def _entitlements(manifest: Manifest, draft: Draft) -> Iterator[Failure]:
    profiles = draft.configuration.profiles
    for position, name in enumerate(manifest.entitlements):
        key = f"entitlements/{position}"
        if "*" in name:
            yield key, "entitlements takes no patterns", "Name each profile that the owner admits."
        elif draft.lacks("profiles", name, profiles):
            yield key, f"there is no profile {name}", draft.suggestion(name, profiles)


def _lookups(manifest: Manifest, draft: Draft) -> Iterator[Failure]:
    known = draft.configuration.capabilities
    for fact, source in manifest.facts.items():
        if isinstance(source, LookupFact) and draft.lacks("capabilities", source.lookup, known):
            advice = draft.suggestion(source.lookup, known)
            yield f"facts/{fact}/lookup", f"there is no capability {source.lookup}", advice


def _lifecycle(manifest: Manifest) -> Iterator[Failure]:
    status, sunset = manifest.lifecycle.status, manifest.lifecycle.sunset
    if status == "deprecated" and sunset is None:
        yield "lifecycle", "deprecated needs a sunset date", "Add sunset: YYYY-MM-DD."
    elif sunset is not None and status not in ("deprecated", "retired"):
        message = f"a sunset has no effect while the status is {status}"
        yield "lifecycle/sunset", message, "Set status: deprecated, or remove it."
