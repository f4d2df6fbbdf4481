"""A configuration, compiled. A request reads one snapshot from start to end."""

from dataclasses import dataclass
from typing import NamedTuple

from emcp_bus.config.bus import Opa
from emcp_bus.config.clients import Client
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.profiles import Profile
from emcp_bus.enforcement.policy_problems import policy_problems
from emcp_bus.entitlement.ceiling import served_until
from emcp_bus.entitlement.menu import EMPTY_MENU, Menu, Menus, version_of
from emcp_bus.errors import BusError
from emcp_bus.identity.caller import Caller
from emcp_bus.identity.credential_policy import token_problem
from emcp_bus.pdp.arguments import validator_for
from emcp_bus.pdp.decision import Reason
from emcp_bus.pdp.policy import CallPolicy, ProfilePolicy, unfit_for_lookup
from emcp_bus.registry.capability import Capability, Catalogue, mirrors_for
from emcp_bus.registry.revocations import Revocations

__all__ = ["Obstacle", "Snapshot", "compile_snapshot", "policy_problems"]

_NONE_REVOKED = Revocations()


class Obstacle(NamedTuple):
    """Why no call of a capability can be allowed, though it is on the menu."""

    reason: Reason
    finding: str


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    """`revocations` and `generation` may be replaced; the rest is compiled together."""

    configuration: Configuration
    catalogue: Catalogue
    revocations: Revocations
    generation: int
    registrations: dict[tuple[str, str], tuple[Client, Profile]]
    menus: Menus
    policies: dict[str, dict[Capability, CallPolicy | Obstacle]]
    """By profile and capability."""
    opa: Opa | None
    has_mirrors: bool
    """Whether any tool has an argument that also travels as a header."""

    def registration(self, caller: Caller) -> tuple[Client, Profile] | None:
        exact = self.registrations.get((caller.issuer, caller.client_id))
        return exact or self.registrations.get((caller.issuer, "*"))

    def is_revoked(self, caller: Caller, client: Client) -> bool:
        if not self.revocations.callers:
            return False
        # Revoking the client `*` cuts off all that it catches.
        return self.revocations.bars(caller) or (
            client.client_id == "*" and self.revocations.bars(Caller(caller.issuer, "*", ""))
        )

    def menu_for(self, caller: Caller, now: float | None = None) -> Menu:
        registered = self.registration(caller)
        if registered is None or self.is_revoked(caller, registered[0]):
            return EMPTY_MENU
        return self.menus.menu(*registered, caller.groups, self.revocations.tools, now)

    def lookup_target(self, name: str, now: float) -> Capability:
        """Raises BusError unless the bus may call that capability for a fact."""
        capability = self.catalogue.get(name)
        if capability is None or name in self.revocations.tools:
            raise BusError("it is revoked or not in service")
        if capability.definition_changed or now >= served_until(capability.manifest):
            raise BusError("its definition has changed, or it is past its sunset")
        if reason := unfit_for_lookup(capability.manifest):
            raise BusError(reason)
        return capability

    def token_problem(self, caller: Caller) -> str | None:
        """Why the caller's profile does not accept this token, valid though it is."""
        registered = self.registration(caller)
        if registered is None:
            return None
        return token_problem(registered[1], caller.lifetime, caller.key_thumbprint is not None)


def compile_snapshot(
    configuration: Configuration,
    catalogue: Catalogue,
    revocations: Revocations = _NONE_REVOKED,
    generation: int = 0,
) -> Snapshot:
    profiles = configuration.profiles
    versions = {name: policy_version(profile) for name, profile in profiles.items()}
    menus = Menus(configuration, catalogue, versions)
    registrations = {
        key: (client, profiles[client.profile])
        for key, client in configuration.clients.items()
        if client.profile in profiles
    }
    policies = {
        name: _policies(configuration, ProfilePolicy(profiles[name]), ceiling)
        for name, ceiling in menus.ceilings.items()
    }
    has_mirrors = any(map(mirrors_for, catalogue.values()))
    return Snapshot(
        configuration,
        catalogue,
        revocations,
        generation,
        registrations,
        menus,
        policies,
        configuration.bus.opa,
        has_mirrors,
    )


def policy_version(profile: Profile) -> str:
    hashed = {"restrictions", "rules", "limits", "flow_window"}
    return version_of(profile.model_dump(mode="json", include=hashed, exclude_defaults=True))


def _policies(
    configuration: Configuration, profile: ProfilePolicy, ceiling: list[Capability]
) -> dict[Capability, CallPolicy | Obstacle]:
    return {capability: _policy(configuration, profile, capability) for capability in ceiling}


def _policy(
    configuration: Configuration, profile: ProfilePolicy, capability: Capability
) -> CallPolicy | Obstacle:
    manifest = capability.manifest
    if manifest.backend.service not in configuration.backends:
        return Obstacle(Reason.UNROUTABLE_CAPABILITY, "its backend is not declared")
    if capability.definition_changed:
        return Obstacle(Reason.DEFINITION_CHANGED, "the backend's is not the reviewed one")
    try:
        return profile.for_capability(manifest, validator_for(manifest.kind, capability.definition))
    except ValueError as error:
        # A schema pinned from a backend has passed no check, and must stop only its own tool.
        return Obstacle(Reason.PDP_UNAVAILABLE, f"it cannot be enforced: {error}")
