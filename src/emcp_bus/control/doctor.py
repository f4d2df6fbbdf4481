"""Tries the real connections of a configuration: store, issuers, credentials and backends."""

import asyncio
import ssl
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from emcp_bus.config import codec
from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import Bus, Opa, Tls, Webhook
from emcp_bus.config.configuration import Configuration
from emcp_bus.config.issuers import Issuer
from emcp_bus.config.state import state_dir
from emcp_bus.control.check import check_folder
from emcp_bus.control.findings import Finding
from emcp_bus.control.token_diagnosis import diagnose_token
from emcp_bus.enforcement.follower import SnapshotReader
from emcp_bus.enforcement.snapshot import Snapshot, compile_snapshot
from emcp_bus.errors import BusError
from emcp_bus.fabric.backend import Forwarding
from emcp_bus.fabric.fabric import Fabric
from emcp_bus.fabric.http import HttpClient
from emcp_bus.fabric.offers import open_fabric
from emcp_bus.identity.caller import Caller
from emcp_bus.identity.keys import fetch_keys
from emcp_bus.registry.catalogue import build_catalogue
from emcp_bus.registry.drift import Sighting, by_backend
from emcp_bus.registry.revisions import current_number
from emcp_bus.store.database import open_store, store_exists
from emcp_bus.store.keyring import Keyring, load_keyring
from emcp_bus.wire.oauth_http import ask
from emcp_bus.wire.webhooks import WebhookSigner

_BACKENDS_AT_ONCE = 16


@dataclass(frozen=True)
class _State:
    finding: Finding
    snapshot: Snapshot
    """What is in force, or else what the folder would put in force."""
    keyring: Keyring | None = None


async def examine(folder: Path, token: str | None = None) -> list[Finding]:
    """Calls no tool. Raises ConfigurationError if the folder is not valid."""
    configuration = check_folder(folder)
    state = _read_state(folder, configuration)
    about_token, caller = (
        await diagnose_token(token, state.snapshot, state.keyring) if token else ([], None)
    )
    async with open_fabric(configuration.backends.values(), configuration.bus.limits) as fabric:
        backends = _Backends(configuration, fabric, caller)
        services, of_backends = await asyncio.gather(
            asyncio.gather(*_service_checks(configuration.bus)),
            asyncio.gather(*map(backends.check, configuration.backends.values())),
        )
    return [state.finding, *services, *chain(*of_backends), *about_token]


def _read_state(folder: Path, configuration: Configuration) -> _State:
    def from_folder() -> Snapshot:
        return compile_snapshot(configuration, build_catalogue(configuration, {}))

    try:
        if not store_exists(folder, configuration.bus):
            keyring = load_keyring(state_dir(folder), may_generate=True)
            fresh = Finding("store", "ok", "SQLite, to be made when the bus first starts")
            return _State(fresh, from_folder(), keyring)
        with open_store(folder, configuration.bus) as store:
            with store.write() as db:
                number = current_number(db)
            snapshot = SnapshotReader(store).read() if number else from_folder()
    except BusError as error:
        return _State(Finding.failed("store", error), from_folder())
    kind = "SQLite" if store.is_sqlite else "PostgreSQL"
    if number and codec.digest(snapshot.configuration) == codec.digest(configuration):
        finding = Finding("store", "ok", f"{kind}; revision {number} is this folder")
    else:
        advice = "`emcp plan` shows the difference, and `emcp apply` puts it in force."
        finding = Finding("store", "warn", f"{kind}; this folder is not what is in force", advice)
    return _State(finding, snapshot, store.keyring)


def _service_checks(bus: Bus) -> Iterator[Awaitable[Finding]]:
    for issuer in bus.issuers:
        yield _tried(f"issuer {issuer.name}", _issuer(issuer))
    if bus.opa:
        yield _tried("opa", _opa(bus.opa))
    if bus.tls:
        yield _tried("tls", _tls(bus.tls))
    if bus.approvals.webhook:
        yield _tried("webhook", _webhook(bus.approvals.webhook))


async def _tried(subject: str, check: Awaitable[str]) -> Finding:
    try:
        return Finding(subject, "ok", await check)
    except BusError as error:
        return Finding.failed(subject, error)


async def _issuer(issuer: Issuer) -> str:
    if issuer.builtin:
        return "embedded; for dev and ci only"
    if keys := await fetch_keys(issuer):
        return f"publishes {len(keys)} usable signing key(s)"
    raise BusError(
        "publishes no usable signing key", "It needs an EC, OKP or RSA key of 2048 bits or more."
    )


async def _opa(opa: Opa) -> str:
    reply = await ask(f"{opa.url.rstrip('/')}/health?bundles")
    if reply.status != 200:
        raise BusError(f"its health check answered HTTP {reply.status}", "Are its bundles loaded?")
    return "healthy"


async def _tls(tls: Tls) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.cert_file, tls.key_file, "")
    except OSError as error:
        raise BusError(f"cert_file and key_file cannot be used together: {error}") from None
    return "the certificate and its key match"


async def _webhook(webhook: Webhook) -> str:
    WebhookSigner(webhook.secret_env_var)
    return "its secret is well formed; nothing was sent"


class _Backends:
    def __init__(self, configuration: Configuration, fabric: Fabric, caller: Caller | None) -> None:
        self._configuration = configuration
        self._caller = caller
        self._manifests = by_backend(configuration)
        self._fabric = fabric
        self._room = asyncio.Semaphore(_BACKENDS_AT_ONCE)

    async def check(self, backend: Backend) -> list[Finding]:
        subject = f"credential {backend.name}"
        caller = self._caller if backend.act_as == "caller" else None
        only_callers = backend.act_as == "caller" and not backend.list_as_bus
        manifests = self._manifests.get(backend.name, [])
        if only_callers and not all(map(self._configuration.definition_of, manifests)):
            detail = "its tools stay unlisted: the bus may not ask for their definitions"
            advice = f"Set list_as_bus: true, or add definitions/{backend.name}.json."
            return [Finding(f"backend {backend.name}", "fail", detail, advice)]
        if only_callers and caller is None:
            advice = "Give a caller's token on standard input to try the exchange."
            return [Finding(subject, "warn", "not tried: it acts in a caller's name", advice)]
        async with self._room:
            try:
                headers = await self._fabric.credentials(backend.name, caller)
            except BusError as error:
                return [Finding.failed(subject, error)]
            reach = self._rest if backend.type == "rest" else self._mcp
            reached = await _tried(
                f"backend {backend.name}", reach(backend, Forwarding(caller, headers))
            )
        return [Finding(subject, "ok", backend.credential_mode), reached] if headers else [reached]

    async def _mcp(self, backend: Backend, forwarding: Forwarding) -> str:
        offered = await self._fabric.connection(backend.name).definitions(forwarding)
        manifests = self._manifests.get(backend.name, [])
        obstacles = Sighting(manifests, offered, 0).obstacles(self._configuration)
        if causes := [f"{manifest.name}: {cause}" for manifest, cause in obstacles]:
            raise BusError("; ".join(causes), "Correct or retire those capabilities.")
        return f"offers {sum(map(len, offered.values()))}, of which {len(manifests)} in service"

    async def _rest(self, backend: Backend, forwarding: Forwarding) -> str:
        client = HttpClient(backend, self._configuration.bus.limits)
        try:
            async with asyncio.timeout(backend.timeout):
                response = await client.send("OPTIONS", client.url.raw_path_qs, forwarding.headers)
                response.abort()
        except TimeoutError:
            raise BusError("it did not answer within its timeout") from None
        finally:
            await client.close()
        if response.status in (401, 502, 503, 504):
            raise BusError(f"it answered HTTP {response.status}")
        return "reachable"
