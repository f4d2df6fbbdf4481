"""The way of a call: one path for tools, resources and prompts, in every revision."""

from functools import partial
from typing import Any

from msgspec import Raw

from emcp_bus.config.capabilities import Kind
from emcp_bus.enforcement.call import Call
from emcp_bus.enforcement.enforcer import Admission, Ending, Enforcer
from emcp_bus.enforcement.result_filters import ResultRedactor, redactor_for
from emcp_bus.fabric.backend import BackendError, BackendRpcError, Forwarding
from emcp_bus.gateway import denials, params, results
from emcp_bus.gateway.modern import check_argument_headers
from emcp_bus.gateway.reach import connection_to
from emcp_bus.gateway.request import Cancelled, Request
from emcp_bus.gateway.rounds import Rounds, RoundState
from emcp_bus.gateway.streams import Streams
from emcp_bus.identity.errors import InvalidProof
from emcp_bus.pdp.decision import ALLOW, Reason
from emcp_bus.registry.capability import Capability
from emcp_bus.wire.json import Result, encode
from emcp_bus.wire.jsonrpc import RpcError
from emcp_bus.wire.revisions import MODERN

_TRUE = Raw(b"true")
_UNKNOWN = Ending("unknown")


class Calls:
    def __init__(self, enforcer: Enforcer, rounds: Rounds, streams: Streams) -> None:
        self._enforcer = enforcer
        self._admit = enforcer.admit
        self._rounds = rounds
        self._streams = streams

    async def serve(self, request: Request) -> Result:
        # 1. What is asked, by the body alone.
        try:
            call, state = self._read(request)
        except RpcError as error:
            return await self.refuse_malformed(request, error)
        # 2. Rate, entitlement, arguments, facts and rules; then the commit, synced to disk.
        admission = await self._admit(request.caller, call)
        ruling = admission.ruling
        decision = ruling.decision
        if decision.outcome is not ALLOW:
            if decision.reason is Reason.UNAUTHENTICATED:
                raise InvalidProof("The proof was used before")
            return denials.denial(call.kind, call.name, decision)
        if ruling.stored_result is not None:
            return await _repeated(admission, results.members_of(ruling.stored_result))
        # 3. Forward and filter. However that ends, it is recorded.
        ending = _UNKNOWN
        try:
            answer, ending = await self._forward(request, state, admission)
        finally:
            pending = self._enforcer.finish(admission, ending)
        # 4. A result may yet be withheld, for its size.
        if pending is not None and (withheld := await pending) is not None:
            return denials.denial(call.kind, call.name, withheld)
        if isinstance(answer, BackendError):
            if call.continuation is not None:  # Its earlier rounds did reach the backend.
                answer = BackendError(answer.message, may_have_run=True)
            return denials.backend_failure(call.kind, answer, decision.policy_decision_id)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def refuse_malformed(self, request: Request, error: RpcError) -> Result:
        """Raises the error, once the call is counted and on record."""
        await self._enforcer.admit(request.caller, params.malformed_call(request, error.message))
        raise error

    def abandon(self, request: Request) -> None:
        """No further round of this request will come."""
        if request.held_call is not None:
            self._enforcer.fabric.abandon(request.held_call)

    def _read(self, request: Request) -> tuple[Call, RoundState | None]:
        kind, name, arguments = params.target_of(request)
        if kind == "tool" and request.revision == MODERN and self._enforcer.snapshot.has_mirrors:
            check_argument_headers(request, self._listed(request, kind, name), arguments)
        if request.params.get("requestState") is None:
            return params.call_of(request, kind, name, arguments, None), None
        state = self._rounds.resume(request, name, arguments, self._listed(request, kind, name))
        return params.call_of(request, kind, name, arguments, state.continuation), state

    def _listed(self, request: Request, kind: Kind, name: str) -> Capability | None:
        entry = self._enforcer.snapshot.menu_for(request.caller).find(kind, name)
        return None if entry is None else entry.capability

    async def _forward(
        self, request: Request, state: RoundState | None, admission: Admission
    ) -> tuple[Result | Exception, Ending]:
        """What the caller is to get, and what the record is to say."""
        capability, profile = admission.evaluation.capability, admission.evaluation.profile
        assert capability is not None and profile is not None
        if (gone := request.interruption.cause) is not None:
            return gone, Ending("not_sent", detail="The caller left")
        redactor = redactor_for(profile, capability.manifest)
        notify = (
            partial(self._relay, request, admission, redactor) if request.reply.can_stream else None
        )
        forwarding = Forwarding(
            caller=request.caller,
            headers=admission.headers,
            capability=capability,
            client_capabilities=request.capabilities,
            log_level=request.log_level,
            notify=notify,
            filters=redactor,
        )
        try:
            outgoing = params.for_backend(request, capability, admission.evaluation.uri, state)
            connection = connection_to(self._enforcer, capability.backend)
            with request.interruption:
                result = await connection.request(request.method, outgoing, forwarding)
            result, encoded = results.neutral(await redactor.result(result) if redactor else result)
            if "resultType" in result:
                asked = self._rounds.suspend(request, admission, result)
                return asked, Ending("input_required", encoded)
        except (Cancelled, RpcError) as interruption:
            return interruption, Ending("cancelled")
        except BackendError as error:
            ending = Ending("unknown" if error.may_have_run else "not_sent", detail=error.message)
            return error, ending
        except BackendRpcError as error:
            relayed = denials.relayed(error, redactor)
            size = len(encode(relayed.as_received)) if isinstance(relayed, RpcError) else 0
            # The record gets the code alone: the backend's words may quote an argument.
            detail = f"JSON-RPC error {error.error['code']}"
            return relayed, Ending("failed", detail=detail, error_size=size)
        failed = result.get("isError") == _TRUE
        return result, Ending("tool_error" if failed else "completed", encoded)

    async def _relay(
        self,
        request: Request,
        admission: Admission,
        redactor: ResultRedactor | None,
        method: str,
        notice: dict[str, Any],
    ) -> None:
        shown = results.neutral_notice(notice, redactor)
        account = admission.account
        if account.meters.counts_bytes and await self._enforcer.disclose(
            account, admission.decision, len(encode(shown))
        ):
            return
        await self._streams.send(request, {"method": method, "params": shown})


async def _repeated(admission: Admission, stored: Result) -> Result:
    """Filtered again, since a filter may have been added after it was stored."""
    capability, profile = admission.evaluation.capability, admission.evaluation.profile
    assert capability is not None and profile is not None
    redactor = redactor_for(profile, capability.manifest)
    try:
        return await redactor.result(stored) if redactor else stored
    except BackendError as error:
        decision_id = admission.decision.policy_decision_id
        return denials.backend_failure(admission.call.kind, error, decision_id)
