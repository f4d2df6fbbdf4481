"""Checks that the configuration gives nothing away: by plain HTTP, a secret or an open folder."""

import os
import re
from collections.abc import Iterator
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, urlsplit

from pydantic import BaseModel

from emcp_bus.config.backends import Backend
from emcp_bus.config.bus import POSTGRES_SCHEMES, Bus
from emcp_bus.config.configuration import KeyPath
from emcp_bus.config.draft import Draft
from emcp_bus.config.expansion import absolute
from emcp_bus.config.folder import SECTIONS, state_path
from emcp_bus.config.issuers import EMBEDDED_AUDIENCE
from emcp_bus.config.secrets import is_secret, is_variable_name

_URL_KEYS = ("url", "issuer", "jwks_url", "token_url", "public_url", "admin_url")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def needs_https(bus: Bus, address: str) -> bool:
    url = _http_url(address)
    is_plain = url is not None and url.scheme == "http" and not is_loopback(url.hostname)
    return is_plain and bus.environment == "production"


def check_bus(draft: Draft) -> None:
    bus = draft.configuration.bus
    _check_keys(draft, ("bus",), bus)
    if bus.store:
        _check_store(draft, bus.store)
    names = [issuer.name for issuer in bus.issuers]
    urls = [issuer.issuer for issuer in bus.issuers]
    for position, issuer in enumerate(bus.issuers):
        place = ("bus", "issuers", position)
        if issuer.name in names[:position]:
            draft.report(place, f"two issuers are named {issuer.name}")
        if issuer.issuer in urls[:position]:
            what = f"have the issuer {issuer.issuer}" if issuer.issuer else "are the embedded one"
            draft.report(place, f"two issuers {what}", "A token could not say which is meant.")
        if issuer.builtin and bus.environment == "production":
            advice = "Use your own identity provider, or set environment: dev."
            default = "" if "environment" in bus.model_fields_set else ", the default environment"
            draft.report(place, f"the embedded issuer is refused in production{default}", advice)
    if bus.environment == "production" and bus.public_url is None:
        advice = "It is where clients reach the bus, as in https://mcp.example.com/mcp."
        draft.report(("bus", "environment"), "public_url is required in production", advice)
    if bus.operators and bus.operators.issuer not in names:
        message = f"there is no issuer {bus.operators.issuer}"
        draft.report(("bus", "operators", "issuer"), message, f"Use one of {', '.join(names)}.")
    for position, origin in enumerate(bus.allowed_origins):
        if (url := _http_url(origin)) is None or url.path.strip("/") or "*" in origin:
            message = f"{origin} is not an origin, such as https://app.example.com"
            draft.report(("bus", "allowed_origins", position), message)
    _check_operators(draft)


def _check_store(draft: Draft, address: str) -> None:
    place = ("bus", "store")
    if re.search(r"://[^/@]*:[^/@]+@|[?&]password=", address):
        advice = "Put the whole URL in a variable, and name that with store_env_var."
        draft.report(place, "store holds a password", advice)
    elif address.partition("://")[0] not in POSTGRES_SCHEMES:
        advice = "Write postgresql://HOST/DATABASE. Without store, SQLite is kept with the state."
        draft.report(place, "store is not a PostgreSQL URL", advice)
    elif draft.configuration.bus.store_env_var:
        draft.report(place, "keep only one of store and store_env_var")


def _check_operators(draft: Draft) -> None:
    bus = draft.configuration.bus
    if (url := _http_url(bus.admin_url or "")) and url.path.strip("/"):
        draft.report(
            ("bus", "admin_url"), "admin_url can have no path", "Give it a host of its own."
        )
    if (operators := bus.operators) is None:
        return
    if operators.audience in agent_audiences(bus, operators.issuer):
        message = f"{operators.audience} is the audience of agents' tokens"
        draft.report(("bus", "operators", "audience"), message, "Operators need their own.")


def agent_audiences(bus: Bus, issuer_name: str) -> tuple[str, ...]:
    for issuer in bus.issuers:
        if issuer.name == issuer_name:
            taken = issuer.audience or (EMBEDDED_AUDIENCE if issuer.builtin else bus.public_url)
            return (taken,) if isinstance(taken, str) else taken or ()
    return ()


def check_backends(draft: Draft, folder: Path | None) -> None:
    for backend in draft.configuration.backends.values():
        place = ("backends", backend.name)
        _check_keys(draft, place, backend)
        _check_secrets(draft, place, backend)
        if folder is not None:
            _check_command(draft, backend, folder)


def _check_secrets(draft: Draft, place: KeyPath, backend: Backend) -> None:
    """Also what came by ${VAR}, since that is stored with the revision."""
    for name, value in backend.env.items():
        if is_secret(name, value):
            advice = f"Set it in the bus's environment, and write env_from: [{name}]."
            draft.report((*place, "env", name), f"env.{name} looks like a secret", advice)
    advice = "Write $(NAME) in its place in the backend's file, and add env_from: [NAME]."
    if any(is_secret(*pair) for pair in parse_qsl(urlsplit(backend.url or "").query)):
        draft.report((*place, "url"), "url holds a secret", advice)
    for position, (previous, argument) in enumerate(pairwise(backend.command or ()), 1):
        if is_secret("", argument) or is_secret(*_named(previous, argument)):
            draft.report((*place, "command", position), "command holds a secret", advice)


def _named(previous: str, argument: str) -> tuple[str, str]:
    """An argument as a name and a value: `--name value`, or `name=value`."""
    name, equals, value = argument.partition("=")
    if equals and value.strip("="):
        return name, value
    takes_value = previous.startswith("-") and not previous.startswith("--no-")
    is_value = takes_value and "=" not in previous and not argument.startswith("-")
    return (previous if is_value else ""), argument


def _check_keys(
    draft: Draft, place: KeyPath, model: BaseModel, plain_ok: bool | None = None
) -> None:
    """`plain_ok` is the nearest allow_plain_http, or None where there is no such key."""
    plain_ok = getattr(model, "allow_plain_http", plain_ok)
    for key, value in model:
        if isinstance(value, BaseModel):
            _check_keys(draft, (*place, key), value, plain_ok)
        elif isinstance(value, tuple):
            for position, item in enumerate(value):
                if isinstance(item, BaseModel):
                    _check_keys(draft, (*place, key, position), item, plain_ok)
        elif not isinstance(value, str) or place[-1] == "operators":
            continue
        elif key.endswith("_env_var") and not is_variable_name(value):
            message = f"{key} takes the name of an environment variable, not its value"
            draft.report((*place, key), message)
        elif key == "issuer" and getattr(model, "jwks_url", None) and not _http_url(value):
            continue  # Only a name, since its keys are found elsewhere.
        elif key in _URL_KEYS:
            _check_url(draft, (*place, key), value, plain_ok)


def _check_url(draft: Draft, place: KeyPath, text: str, plain_ok: bool | None) -> None:
    key, url = place[-1], _http_url(text)
    if url is None:
        draft.report(place, f"{key} must be an http:// or https:// URL")
    elif url.username is not None:
        advice = "Secrets are named by environment variable or file, never written in."
        draft.report(place, f"{key} holds a credential", advice)
    elif plain_ok is False and needs_https(draft.configuration.bus, text):
        advice = "Use https://, or accept the risk with allow_plain_http: true."
        draft.report(place, f"{key} needs HTTPS in production", advice)


def _http_url(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return None
    return url if usable and not re.search(r"\s", text) else None


def _check_command(draft: Draft, backend: Backend, folder: Path) -> None:
    if not backend.command:
        return
    guarded = {folder / section: "configuration" for section in (".", *SECTIONS)}
    guarded[state_path(folder)] = "state"
    real = {Path(os.path.realpath(path)): what for path, what in guarded.items()}
    for position, argument in enumerate(backend.command[1:], 1):
        for named in _paths_in(argument, Path(backend.cwd or Path.cwd())):
            if held := next((w for path, w in real.items() if path.is_relative_to(named)), None):
                draft.report(
                    ("backends", backend.name, "command", position),
                    f"{backend.name} is given {argument}, which holds the bus's {held}",
                    "An agent could rewrite its own rights or read the bus's key. "
                    "Give the server a narrower folder, or move the configuration.",
                )
                break


def _paths_in(argument: str, cwd: Path) -> Iterator[Path]:
    """Also inside --root=/a,/b, a container's /host:/guest, and file:// URLs."""
    pieces = argument.replace("file://", "").replace("\0", "")
    if "://" in pieces:
        return
    if mount := re.search(r"(?:^|[,=])(?:src|source)=([^,]+)", pieces):
        pieces = mount[1]
    for piece in {pieces, *(part.partition(":")[0] for part in re.split("[=,]", pieces))}:
        is_folder = piece and os.path.isdir(cwd / piece)  # noqa: PTH112 (Path's raises if too long)
        if is_folder or piece.startswith(("~", ".")) or "/" in piece:
            yield Path(os.path.realpath(absolute(piece, cwd)))
