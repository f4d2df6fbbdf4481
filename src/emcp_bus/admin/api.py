"""The admin API. Every route needs an operator's token, and none changes the configuration."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from emcp_bus.admin.dependencies import InForce, TheStore, plane_of
from emcp_bus.admin.exact import Json, body_of, described
from emcp_bus.audit.browse import browse
from emcp_bus.config.base import Model
from emcp_bus.control import revoke as revoking
from emcp_bus.control.approvals import Approval
from emcp_bus.control.insight import access, catalogue, export, inbox, queries
from emcp_bus.control.insight.paging import Part
from emcp_bus.control.insight.queries import AuditQuery, Cutoff, Question, Words
from emcp_bus.control.insight.timeline import Timeline, timeline
from emcp_bus.control.opa_bundle import Bundle, build_bundle
from emcp_bus.control.operators import Operator
from emcp_bus.control.preview.blast_radius import BlastRadius
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.identity.errors import Unauthenticated
from emcp_bus.store.database import Store

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
Offset = Annotated[int, Query(ge=0)]
Limit = Annotated[int, Query(ge=1, le=1000)]


async def _operator(request: Request, bearer: Bearer, snapshot: InForce) -> Operator:
    """Never by cookie, so that no page can make a browser call the API."""
    if bearer is None:
        raise Unauthenticated("The admin API needs an operator's bearer token")
    return await plane_of(request).doorkeeper.admit(bearer.credentials, snapshot)


Who = Annotated[Operator, Depends(_operator)]
router = APIRouter(prefix="/api", dependencies=[Depends(_operator)])


class Answer(Model):
    reason: Words | None = None
    """Required for a denial."""


class Revoking(Cutoff):
    force: bool = False
    """Also if the configuration does not know the name."""


@dataclass(frozen=True)
class Me:
    actor: str
    role: str


@dataclass(frozen=True)
class Changed:
    changed: bool


@dataclass(frozen=True)
class Revoked:
    kind: str
    value: str
    issuer: str
    at: float
    actor: str
    reason: str | None


@dataclass(frozen=True)
class Events:
    events: list[msgspec.Raw]
    next: int | None
    """Pass it as `before` until it is null. A page may be short, or empty, before the end."""


AnswerBody = Annotated[Answer, Depends(body_of(Answer))]


@router.get("/me")
@described(Me)
def me(who: Who) -> Json:
    return Json(Me(str(who.actor), who.role))


@router.get("/approvals")
@described(Part[inbox.Held])
def list_approvals(
    store: TheStore, who: Who, shelf: inbox.Shelf = "pending", offset: Offset = 0, limit: Limit = 50
) -> Json:
    """A viewer is not given the arguments. Those over 64 KiB come only with the request itself."""
    return Json(inbox.inbox(store, who, shelf, offset, limit))


@router.get("/approvals/{approval_id}")
@described(inbox.Held)
def get_approval(store: TheStore, who: Who, approval_id: str) -> Json:
    return Json(inbox.held_call(store, who, approval_id))


@router.post("/approvals/{approval_id}/grant")
@described(Approval, Answer)
def grant(store: TheStore, who: Who, approval_id: str, body: AnswerBody) -> Json:
    """For approvers. The status stays `pending` while a second one is needed."""
    return Json(inbox.answer(store, who, approval_id, body.reason, granted=True))


@router.post("/approvals/{approval_id}/deny")
@described(Approval, Answer)
def deny(store: TheStore, who: Who, approval_id: str, body: AnswerBody) -> Json:
    """For approvers."""
    return Json(inbox.answer(store, who, approval_id, body.reason, granted=False))


@router.get("/revocations")
@described(list[Revoked])
def list_revocations(store: TheStore) -> Json:
    return Json([Revoked(*r.target, r.at, r.actor, r.reason) for r in access.revocations(store)])


@router.post("/revocations")
@described(Changed, Revoking)
def revoke(
    store: TheStore, who: Who, body: Annotated[Revoking, Depends(body_of(Revoking))]
) -> Json:
    """For admins. It binds every call that is decided after the reply."""
    who.require("admin")
    added = revoking.revoke(store, body.target, who.actor, body.reason, force=body.force)
    return Json(Changed(added))


@router.post("/revocations/lift")
@described(Changed, Cutoff)
def restore(store: TheStore, who: Who, body: Annotated[Cutoff, Depends(body_of(Cutoff))]) -> Json:
    """For admins."""
    who.require("admin")
    revoking.restore(store, body.target, who.actor, body.reason)
    return Json(Changed(True))


@router.get("/catalogue")
@described(Part[catalogue.Listing])
def list_capabilities(
    store: TheStore,
    snapshot: InForce,
    q: Words = "",
    status: catalogue.Stage = "",
    offset: Offset = 0,
    limit: Limit = 50,
) -> Json:
    return Json(catalogue.catalogue(store, snapshot, q, status, offset, limit))


@router.get("/catalogue/{name}")
@described(catalogue.Entry)
def get_capability(store: TheStore, snapshot: InForce, name: str) -> Json:
    entry = catalogue.entry(store, snapshot, name)
    return Json(vars(entry) | {"manifest": entry.manifest.model_dump(mode="json")})


@router.get("/clients")
@described(Part[access.Registration])
def list_clients(snapshot: InForce, q: Words = "", offset: Offset = 0, limit: Limit = 50) -> Json:
    return Json(access.clients(snapshot, q, offset, limit))


@router.get("/clients/{client_id:path}")
@described(BlastRadius)
def get_blast_radius(snapshot: InForce, client_id: str, issuer: str | None = None) -> Json:
    """The most that the client can do."""
    return Json(access.radius_of(snapshot, client_id, issuer))


@router.post("/explain")
@described(dict[str, Any], Question)
def explain(
    store: TheStore, snapshot: InForce, body: Annotated[Question, Depends(body_of(Question))]
) -> Json:
    """As `emcp explain --json`. It calls no backend, and charges no limit."""
    return Json(queries.explain(store, snapshot, body).as_json())


@router.get("/audit")
@described(Events)
def search_audit(store: TheStore, query: Annotated[AuditQuery, Query()]) -> Json:
    """The newest first."""
    page = browse(store, query.as_filter(), query.limit, query.before)
    return Json(Events([msgspec.Raw(found.body) for found in page.events], page.before))


@router.get("/audit/export.{form}", response_class=StreamingResponse)
def export_audit(
    store: TheStore, who: Who, form: export.Format, query: Annotated[AuditQuery, Query()]
) -> Response:
    """Every match, the newest first. The export is itself recorded."""
    return download(store, who, form, query)


def download(store: Store, who: Operator, form: export.Format, query: AuditQuery) -> Response:
    return StreamingResponse(
        export.export(store, query.as_filter(), form, who.actor),
        headers={"content-disposition": f'attachment; filename="audit.{form}"'},
        media_type=export.MEDIA_TYPES[form],
    )


@router.get("/decisions/{decision:path}")
@described(Timeline)
def get_timeline(store: TheStore, snapshot: InForce, decision: str) -> Json:
    """By a `decision_id` or a `policy_decision_id`."""
    return Json(timeline(store, decision, snapshot.configuration.bus.approvals.expires_after))


@router.get("/opa-bundle", response_class=Response)
def get_opa_bundle(snapshot: InForce, if_none_match: Annotated[str, Header()] = "") -> Response:
    """`data.bus` of the revision in force, for OPA to poll. It holds no Rego."""
    bundle = _bundle_of(snapshot)
    etag = {"etag": f'"{bundle.revision}"'}
    if if_none_match == etag["etag"]:
        return Response(status_code=304, headers=etag)
    return Response(bundle.archive, headers=etag, media_type="application/gzip")


@lru_cache(maxsize=1)
def _bundle_of(snapshot: Snapshot) -> Bundle:
    return build_bundle(snapshot.configuration)
