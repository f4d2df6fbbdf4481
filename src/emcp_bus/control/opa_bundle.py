"""The configuration as an OPA bundle."""

import gzip
import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ByteSize

from emcp_bus.config.configuration import Configuration
from emcp_bus.config.documents import read_file
from emcp_bus.config.folder import files_under
from emcp_bus.entitlement.menu import version_of
from emcp_bus.errors import BusError
from emcp_bus.pdp.money import minor_digits
from emcp_bus.wire.json import encode

DATA_ROOT = "bus"


@dataclass(frozen=True)
class Bundle:
    revision: str
    """A hash of the content, so also an ETag."""
    archive: bytes

    def write(self, path: Path) -> None:
        # An OPA that watches the file must never read half of it.
        partial = path.with_name(f".{path.name}.partial")
        try:
            partial.write_bytes(self.archive)
            partial.replace(path)
        except OSError as error:
            raise BusError(f"{path} cannot be written: {error.strerror}") from None


def bundle_data(configuration: Configuration) -> dict[str, Any]:
    """`data.bus`: the files' own keys with defaults filled in, and durations in seconds."""
    clients: dict[str, dict[str, Any]] = {}
    for (issuer, client_id), client in configuration.clients.items():
        clients.setdefault(issuer, {})[client_id] = _plain(client)
    return {
        "profiles": _plain(configuration.profiles),
        "capabilities": _plain(configuration.capabilities),
        "clients": clients,
        "currencies": minor_digits(),
    }


def _plain(value: Any) -> Any:
    """Unlike `model_dump`, this leaves amounts and durations as numbers."""
    if isinstance(value, BaseModel | dict):
        return {key: _plain(member) for key, member in sorted(dict(value).items())}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, ByteSize) else value


def read_policies(folder: Path) -> dict[str, str]:
    """The Rego files under policies/, tests apart, by their path from the folder."""
    policies = {}
    for path in files_under(folder / "policies", (".rego",)):
        name = path.relative_to(folder).as_posix()
        if not name.endswith("_test.rego"):
            try:
                policies[name] = read_file(path, name).decode("utf-8-sig")
            except UnicodeDecodeError:
                raise BusError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from None
    return policies


def build_bundle(configuration: Configuration, policies: Mapping[str, str] | None = None) -> Bundle:
    """The same bytes for the same content. Without policies it claims `data.bus` alone."""
    data, policies = {DATA_ROOT: bundle_data(configuration)}, policies or {}
    revision = version_of([data, dict(policies)])
    files = {
        ".manifest": encode({"revision": revision, "roots": [""] if policies else [DATA_ROOT]}),
        "data.json": encode(data),
        **{name: text.encode() for name, text in sorted(policies.items())},
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return Bundle(revision, gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0))
