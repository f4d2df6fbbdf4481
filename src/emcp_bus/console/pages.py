"""The pages for somebody who is signed in."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from pydantic import ValidationError

from emcp_bus.admin.api import Offset, download
from emcp_bus.admin.dependencies import InForce, TheStore
from emcp_bus.admin.exact import read_object
from emcp_bus.admin.failures import failure_of
from emcp_bus.audit.browse import Page, browse
from emcp_bus.audit.search import Filter
from emcp_bus.console import charts
from emcp_bus.console.rendering import render
from emcp_bus.console.sign_in import Who, see_other
from emcp_bus.control import revoke as revoking
from emcp_bus.control.insight import access, catalogue, export, inbox, overview, queries
from emcp_bus.control.insight.budgets import budgets_in_use
from emcp_bus.control.insight.paging import part_of
from emcp_bus.control.insight.queries import AuditQuery, Cutoff, Question, Words
from emcp_bus.control.insight.timeline import timeline
from emcp_bus.errors import BusError
from emcp_bus.registry.revocations import RevocationKind

Typed = Annotated[str, Form()]

_CARDS, _ROWS, _RECENT = 20, 50, 8

router = APIRouter()


@router.get("/")
def show_overview(
    request: Request, store: TheStore, snapshot: InForce, span: overview.Span = "1h"
) -> Response:
    seen = overview.overview(store, snapshot, span)
    drawn = {"calls": charts.calls(seen), "latency": charts.latency(seen)}
    return render(request, "overview", seen=seen, span=span, charts=drawn)


@router.get("/approvals")
def show_inbox(
    request: Request, store: TheStore, who: Who, shelf: inbox.Shelf = "pending", offset: Offset = 0
) -> Response:
    return render(
        request, "inbox", shelf=shelf, part=inbox.inbox(store, who, shelf, offset, _CARDS)
    )


@router.get("/approvals/{approval_id}")
def show_approval(request: Request, store: TheStore, who: Who, approval_id: str) -> Response:
    return render(request, "approval", held=inbox.held_call(store, who, approval_id))


@router.post("/approvals/{approval_id}")
def answer(
    store: TheStore,
    who: Who,
    approval_id: str,
    verdict: Annotated[Literal["grant", "deny"], Form()],
    reason: Annotated[Words, Form()] = "",
) -> Response:
    answered = inbox.answer(store, who, approval_id, reason, granted=verdict == "grant")
    return see_other(f"/approvals/{answered.id}")


@router.get("/access")
def show_matrix(
    request: Request,
    snapshot: InForce,
    q: Words = "",
    profile: Words = "",
    offset: Offset = 0,
    column: Offset = 0,
) -> Response:
    return render(request, "matrix", matrix=access.matrix(snapshot, q, profile, offset, column))


@router.get("/access/clients")
def show_clients(
    request: Request, snapshot: InForce, q: Words = "", offset: Offset = 0
) -> Response:
    return render(request, "clients", part=access.clients(snapshot, q, offset, _ROWS))


@router.get("/access/client")
def show_client(
    request: Request,
    store: TheStore,
    snapshot: InForce,
    id: str,
    issuer: str | None = None,
    offset: Offset = 0,
) -> Response:
    radius, configuration = access.radius_of(snapshot, id, issuer), snapshot.configuration
    key = (radius.issuer, id if (radius.issuer, id) in configuration.clients else "*")
    budgets = budgets_in_use(store, configuration, [key], overview.recent_currencies(store))
    part = part_of(radius.capabilities, offset, _ROWS)
    return render(request, "client", radius=radius, part=part, budgets=budgets)


@router.get("/access/revocations")
def show_revocations(request: Request, store: TheStore, offset: Offset = 0) -> Response:
    return render(request, "revocations", part=part_of(access.revocations(store), offset, _ROWS))


@router.post("/access/revocations")
def change_revocation(
    store: TheStore,
    who: Who,
    change: Annotated[Literal["revoke", "restore"], Form()],
    kind: Annotated[RevocationKind, Form()],
    value: Typed,
    issuer: Typed = "",
    reason: Typed = "",
) -> Response:
    who.require("admin")
    asked = Cutoff(kind=kind, value=value, issuer=issuer, reason=reason or None)
    act = revoking.revoke if change == "revoke" else revoking.restore
    act(store, asked.target, who.actor, asked.reason)
    return see_other("/access/revocations")


@router.get("/catalogue")
def show_catalogue(
    request: Request,
    store: TheStore,
    snapshot: InForce,
    q: Words = "",
    status: catalogue.Stage = "",
    offset: Offset = 0,
) -> Response:
    part = catalogue.catalogue(store, snapshot, q, status, offset, _ROWS)
    return render(request, "catalogue", part=part)


@router.get("/catalogue/{name}")
def show_capability(request: Request, store: TheStore, snapshot: InForce, name: str) -> Response:
    entry = catalogue.entry(store, snapshot, name)
    recent = browse(store, Filter(tool=name), _RECENT, patience=0.05)
    return render(request, "capability", entry=entry, recent=recent)


@router.get("/audit")
def show_audit(
    request: Request, store: TheStore, query: Annotated[AuditQuery, Query()]
) -> Response:
    try:
        wanted = query.as_filter()
    except BusError as error:
        return render(request, "audit", 400, page=Page([], None), failure=failure_of(error))
    return render(request, "audit", page=browse(store, wanted, query.limit, query.before))


@router.post("/audit/export.{form}")
def export_audit(
    store: TheStore, who: Who, form: export.Format, query: Annotated[AuditQuery, Query()]
) -> Response:
    """By POST, since it is recorded in the operator's name."""
    return download(store, who, form, query)


@router.get("/audit/decision")
def show_timeline(request: Request, store: TheStore, snapshot: InForce, id: Words) -> Response:
    story = timeline(store, id, snapshot.configuration.bus.approvals.expires_after)
    return render(request, "timeline", story=story)


@router.get("/explain")
def show_explain(request: Request, snapshot: InForce) -> Response:
    asked = dict(request.query_params)
    return render(request, "explain", asked=asked, hints=queries.hints(snapshot, asked))


@router.post("/explain")
def explain(
    request: Request,
    store: TheStore,
    snapshot: InForce,
    client: Typed = "",
    tool: Typed = "",
    issuer: Typed = "",
    subject: Typed = "",
    groups: Typed = "",
    args: Typed = "",
    facts: Typed = "",
    claims: Typed = "",
) -> Response:
    """By POST, so that arguments stay out of the browser's history and of proxies' logs."""
    names = {"client": client, "tool": tool, "issuer": issuer, "subject": subject}
    objects = {"args": args, "facts": facts, "claims": claims}
    asked = names | objects | {"groups": groups}
    form = {"asked": asked, "hints": queries.hints(snapshot, asked)}
    try:
        question = Question.model_validate(
            {name: text for name, text in names.items() if text}
            | {name: read_object(text.encode(), name) for name, text in objects.items()}
            | {"groups": [group.strip() for group in groups.split(",") if group.strip()]}
        )
        rehearsal = queries.explain(store, snapshot, question)
    except (BusError, ValidationError) as error:
        failure = failure_of(error)
        return render(request, "explain", failure.status, failure=failure, **form)
    return render(request, "explain", 200, rehearsal=rehearsal, **form)
