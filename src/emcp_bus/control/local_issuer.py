"""The embedded issuer of a configuration folder, for commands that hand out its credentials."""

from pathlib import Path

from emcp_bus.config.bus import Bus
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.loader import load_folder
from emcp_bus.config.problems import did_you_mean
from emcp_bus.config.profiles import Profile
from emcp_bus.config.state import state_dir
from emcp_bus.errors import BusError
from emcp_bus.identity.credential_policy import token_problem
from emcp_bus.identity.embedded import EmbeddedIssuer, require_enabled
from emcp_bus.identity.embedded import default_lifetime as default_lifetime
from emcp_bus.store.keyring import load_keyring


def issuer_for(folder: Path, client_id: str, loaded: Configuration | None = None) -> EmbeddedIssuer:
    """Refuses a client that is not registered, whose tokens would list nothing."""
    configuration = loaded or load_folder(folder)
    name = require_enabled(configuration.bus).name
    clients = [client for issuer, client in configuration.clients if issuer == name]
    is_operators = operator_audience(configuration.bus, client_id) is not None
    if client_id not in clients and "*" not in clients and not is_operators:
        raise BusError(
            f"there is no client {client_id} of the issuer {name}",
            did_you_mean(client_id, clients) or "Register it in a file under clients/.",
        )
    bus, state = configuration.bus, state_dir(folder)
    keyring = load_keyring(state, may_generate=not (bus.store or bus.store_env_var))
    return EmbeddedIssuer(bus, keyring, state)


def profile_of(configuration: Configuration, client_id: str) -> Profile | None:
    """The profile that judges this client's tokens. The operators' clients have none."""
    if operator_audience(configuration.bus, client_id):
        return None
    issuer, clients = require_enabled(configuration.bus).name, configuration.clients
    client = clients.get((issuer, client_id)) or clients.get((issuer, "*"))
    return configuration.profiles[client.profile] if client else None


def why_refused(profile: Profile | None, lifetime: float) -> str | None:
    """Why the profile will not accept a plain bearer token that lives this long."""
    if profile is None:
        return None
    problem = token_problem(profile, lifetime, is_bound=False)
    needs_key = profile.credential_policy.sender_constrained
    return f"{problem}; use `emcp connect --dpop`" if needs_key else problem


def operator_audience(bus: Bus, client_id: str) -> str | None:
    """If the embedded issuer's tokens for this client are meant for the admin port."""
    operators = bus.operators
    if operators and operators.issuer == require_enabled(bus).name:
        return operators.audience if client_id in operators.clients else None
    return None
