"""A configuration as the bytes that the store keeps for a revision."""

import hashlib
from typing import Any

import msgspec

from emcp_bus.config.backends import Backend
from emcp_bus.config.base import Model
from emcp_bus.config.bus import Bus
from emcp_bus.config.capabilities import Manifest
from emcp_bus.config.clients import Client
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.profiles import Profile
from emcp_bus.wire.json import canonical, decode, encode


def to_json(configuration: Configuration) -> bytes:
    return encode({**_content(configuration), "sources": configuration.sources})


def from_json(data: bytes) -> Configuration:
    content = decode(data)
    return Configuration(
        bus=Bus.model_validate(content["bus"]),
        backends={key: Backend.model_validate(v) for key, v in content["backends"].items()},
        capabilities={
            key: Manifest.model_validate(v) for key, v in content["capabilities"].items()
        },
        profiles={key: Profile.model_validate(v) for key, v in content["profiles"].items()},
        clients={
            (issuer, client["client_id"]): Client.model_validate(client)
            for issuer, client in content["clients"]
        },
        definitions=content["definitions"],
        sources=content["sources"],
    )


def bus_in(data: bytes) -> Bus:
    """Without the cost of reading all the rest."""
    parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    return Bus.model_validate(decode(bytes(parts["bus"])))


def digest(configuration: Configuration) -> str:
    """The same for the same content, whatever its comments, files and order."""
    return hashlib.sha256(canonical(_content(configuration))).hexdigest()


def _content(configuration: Configuration) -> dict[str, Any]:
    return {
        "bus": _plain(configuration.bus),
        "backends": {key: _plain(v) for key, v in configuration.backends.items()},
        "capabilities": {key: _plain(v) for key, v in configuration.capabilities.items()},
        "profiles": {key: _plain(v) for key, v in configuration.profiles.items()},
        "clients": [(key[0], _plain(v)) for key, v in sorted(configuration.clients.items())],
        "definitions": configuration.definitions,
    }


def _plain(model: Model) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_unset=True, by_alias=True)
