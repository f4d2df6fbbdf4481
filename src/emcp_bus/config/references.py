"""Checks that what one file names, another defines, and that no client serves two profiles."""

from collections.abc import Iterator

from emcp_bus.config.bus import Bus
from emcp_bus.config.clients import Client
from emcp_bus.config.configuration import KeyPath
from emcp_bus.config.draft import Draft
from emcp_bus.config.patterns import NameIndex
from emcp_bus.config.profiles import Profile


def issuer_of(client: Client, bus: Bus) -> str:
    """Empty if the client's file should have said."""
    return client.issuer or (bus.issuers[0].name if len(bus.issuers) == 1 else "")


def check_references(draft: Draft) -> None:
    configuration = draft.configuration
    if "capabilities" not in draft.unreadable:
        _check_patterns(draft)
    for (issuer, client_id), client in configuration.clients.items():
        _check_issuer(draft, ("clients", issuer, client_id), client)
        _check_profile(draft, ("clients", issuer, client_id), client)
    _check_agents(draft)
    _check_operator_clients(draft)
    for backend in configuration.definitions:
        if draft.lacks("backends", backend, configuration.backends):
            advice = draft.suggestion(backend, configuration.backends) or "Delete the file."
            draft.report(("definitions", backend), f"there is no backend {backend}", advice)


def _check_operator_clients(draft: Draft) -> None:
    if (operators := draft.configuration.bus.operators) is None:
        return
    for client in operators.clients:
        if (operators.issuer, client) in draft.configuration.clients:
            message = f"{client} is registered as an agent's client, and so is never an operator"
            draft.report(("bus", "operators", "clients"), message)


def _check_patterns(draft: Draft) -> None:
    names = [*draft.configuration.capabilities, *draft.broken.get("capabilities", ())]
    index = NameIndex(names)
    for profile in draft.configuration.profiles.values():
        for path, what, patterns in _pattern_lists(profile):
            place = ("profiles", profile.name, *path)
            if not patterns and path[-1] == "tools":
                draft.report(place, f"{what} names no tools, so it matches no capability")
            for position, pattern in enumerate(patterns):
                if pattern != "*" and not index.matching(pattern):
                    message = f"{pattern} in {what} matches no capability"
                    draft.report((*place, position), message, draft.suggestion(pattern, names))


def _pattern_lists(profile: Profile) -> Iterator[tuple[KeyPath, str, tuple[str, ...]]]:
    yield ("allowed_tools",), "allowed_tools", profile.allowed_tools
    for group, patterns in (profile.groups or {}).items():
        yield ("groups", group), f"the group {group}", patterns
    for position, rule in enumerate(profile.rules):
        yield ("rules", position, "tools"), f"the rule {rule.name}", rule.tools
    for position, limit in enumerate(profile.limits):
        if limit.tools is not None:
            yield ("limits", position, "tools"), "a limit", limit.tools
    for position, result_filter in enumerate(profile.result_filters):
        yield ("result_filters", position, "tools"), "a result filter", result_filter.tools


def _check_issuer(draft: Draft, place: KeyPath, client: Client) -> None:
    issuers = [issuer.name for issuer in draft.configuration.bus.issuers]
    advice = f"The issuers are {', '.join(issuers)}."
    if client.issuer is None:
        if len(issuers) > 1:
            message = f"client {client.client_id} needs an issuer, since there are several"
            draft.report(place, message, advice)
    elif draft.lacks("bus", client.issuer, issuers):
        draft.report((*place, "issuer"), f"there is no issuer {client.issuer}", advice)


def _check_profile(draft: Draft, place: KeyPath, client: Client) -> None:
    profiles = draft.configuration.profiles
    profile = profiles.get(client.profile)
    if draft.lacks("profiles", client.profile, profiles):
        advice = draft.suggestion(client.profile, profiles)
        draft.report((*place, "profile"), f"there is no profile {client.profile}", advice)
    if client.client_id == "*" and profile and not profile.groups:
        message = f'the profile of client "*" must have groups, and {profile.name} has none'
        advice = "Without them, anyone who can register a client gets all of its tools."
        draft.report((*place, "profile"), message, advice)


def _check_agents(draft: Draft) -> None:
    first: dict[str, tuple[KeyPath, Client]] = {}
    for key, client in draft.configuration.clients.items():
        for position, agent in enumerate(client.agents):
            place = ("clients", *key, "agents", position)
            other_place, other = first.setdefault(agent, (place, client))
            if other.profile != client.profile:
                message = (
                    f"agent {agent} is under two profiles: {client.profile} here, "
                    f"and {other.profile} at {draft.configuration.where(*other_place)}"
                )
                advice = "It would hold the rights of both. Split it into two agents."
                draft.report(place, message, advice)
