"""Signing in and out, and knowing who is signed in."""

import logging
import re
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from yarl import URL

from emcp_bus.admin.dependencies import InForce, TheStore, plane_of
from emcp_bus.config.bus import Bus
from emcp_bus.console.cookies import ATTEMPT, SESSION, base_url, form_token
from emcp_bus.console.rendering import render
from emcp_bus.control import sessions
from emcp_bus.control.operators import Forbidden, Operator
from emcp_bus.errors import BusError
from emcp_bus.identity.code_flow import Attempt, CodeFlow
from emcp_bus.identity.errors import Unauthenticated
from emcp_bus.store.keyring import Keyring, SealError

CALLBACK = "/sign-in/callback"
_PURPOSE = "console sign-in"
_ATTEMPT_SECONDS = 900
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]{0,1500}")

logger = logging.getLogger(__name__)
router = APIRouter()


class SignedOut(BusError):
    pass


class _Pending(msgspec.Struct):
    attempt: Attempt
    then: str
    expires_at: float


async def signed_in(request: Request, store: TheStore, snapshot: InForce) -> Operator:
    secret = SESSION.read(request)
    session = await run_in_threadpool(sessions.find_session, store, secret) if secret else None
    if session is None or not (session.token or sessions.allows_links(snapshot.configuration.bus)):
        raise SignedOut("Your session has ended, so nothing was changed.", "Sign in again.")
    if session.token is None:
        operator = sessions.local_operator(session.expires_at)
    else:
        try:
            operator = await plane_of(request).doorkeeper.admit(session.token, snapshot)
        except Unauthenticated as error:
            raise SignedOut(f"{error.message}, so nothing was changed.", "Sign in again.") from None
    request.state.operator = operator
    if request.method != "GET":
        await _require_own_form(request)
    return operator


Who = Annotated[Operator, Depends(signed_in)]


async def _require_own_form(request: Request) -> None:
    given = str((await request.form()).get("form_token", ""))
    if not secrets.compare_digest(given.encode(), form_token(request).encode()):
        raise Forbidden("This form is not from your present session.", "Load its page again.")


def to_sign_in(request: Request) -> Response:
    """Somebody whose token has run out goes straight to the provider, which may well know them."""
    renews = SESSION.read(request) and _flow(plane_of(request).bus)
    wanted = request.scope["raw_path"].decode("latin-1") + f"?{request.url.query}".rstrip("?")
    return see_other(str(URL("/sign-in/start" if renews else "/sign-in").with_query(then=wanted)))


def see_other(path: str) -> Response:
    return RedirectResponse(path if _OWN_PATH.fullmatch(path) else "/", 303)


@router.get("/sign-in")
def sign_in_page(request: Request, snapshot: InForce, then: str = "/") -> Response:
    bus = snapshot.configuration.bus
    provider = bus.operators.issuer if bus.operators and _flow(bus) else None
    return render(
        request, "sign_in", provider=provider, links=sessions.allows_links(bus), then=then
    )


@router.get("/sign-in/start")
async def start(request: Request, store: TheStore, snapshot: InForce, then: str = "/") -> Response:
    flow = _required_flow(snapshot.configuration.bus)
    url, attempt = await flow.begin(base_url(request) + CALLBACK)
    pending = _Pending(attempt, then[:1500], time.time() + _ATTEMPT_SECONDS)
    sealed = store.keyring.seal(_PURPOSE, msgspec.json.encode(pending))
    response = RedirectResponse(url, 303)
    ATTEMPT.write(request, response, urlsafe_b64encode(sealed).decode().rstrip("="))
    return response


@router.get(CALLBACK)
async def callback(request: Request, store: TheStore, snapshot: InForce) -> Response:
    pending = _pending(ATTEMPT.read(request) or "", store.keyring)
    flow = _required_flow(snapshot.configuration.bus)
    token = await flow.finish(pending.attempt, request.query_params)
    try:
        operator = await plane_of(request).doorkeeper.admit(token, snapshot)
    except Unauthenticated as error:
        logger.warning("A sign-in to the console failed. %s. %s", error.message, error.advice or "")
        raise
    secret = await run_in_threadpool(sessions.open_session, store, operator, token)
    response = see_other(pending.then)
    SESSION.write(request, response, secret)
    ATTEMPT.write(request, response, None)
    return response


@router.get(sessions.LINK_PATH)
def follow_link(request: Request, store: TheStore, snapshot: InForce, code: str = "") -> Response:
    is_allowed = sessions.allows_links(snapshot.configuration.bus)
    if not (secret := is_allowed and sessions.spend_link(store, code)):
        raise Forbidden(
            "This link has been used, or has expired.", "`emcp console` prints another."
        )
    response = see_other("/")
    SESSION.write(request, response, secret)
    return response


@router.post("/sign-out", dependencies=[Depends(_require_own_form)])
def sign_out(request: Request, store: TheStore) -> Response:
    sessions.close_session(store, SESSION.read(request) or "")
    response = see_other("/sign-in")
    SESSION.write(request, response, None)
    return response


def _pending(cookie: str, keyring: Keyring) -> _Pending:
    try:
        opened = keyring.unseal(_PURPOSE, urlsafe_b64decode(f"{cookie}=="))
    except (SealError, ValueError):
        raise BusError("No sign-in was begun in this browser, at this address.") from None
    pending = msgspec.json.decode(opened, type=_Pending)
    if pending.expires_at < time.time():
        raise BusError("The sign-in took too long.")
    return pending


def _flow(bus: Bus) -> CodeFlow | None:
    for issuer in bus.issuers:
        if bus.operators and issuer.name == bus.operators.issuer and not issuer.builtin:
            return CodeFlow(issuer, bus.operators)
    return None


def _required_flow(bus: Bus) -> CodeFlow:
    if (flow := _flow(bus)) is None:
        raise Forbidden("This bus has no identity provider for operators.")
    return flow
