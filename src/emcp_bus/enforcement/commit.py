"""What one transaction does for the calls that share it."""

import math
import time
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from emcp_bus.approval.names import aliases_of
from emcp_bus.approval.requests import Desk, Request, return_grant, seal_details
from emcp_bus.audit.chain import searchable
from emcp_bus.audit.events import Event, new_id
from emcp_bus.enforcement.admission import Admission, Ending, Ruling
from emcp_bus.enforcement.call import Continuation
from emcp_bus.enforcement.entries import Aside, Belated, Closing, Entry, Proof, Toll, Wanted
from emcp_bus.enforcement.records import decision_events
from emcp_bus.enforcement.settle import Account, amend
from emcp_bus.identity.dpop import PROOF_MEMORY
from emcp_bus.limits.idempotency import Claim, Claims, keep_result, release_claim
from emcp_bus.limits.leases import Lease, Leases, reserve
from emcp_bus.limits.nonces import Nonces
from emcp_bus.pdp.decision import ALLOW, DENY, REQUIRE_APPROVAL, Decision, Reason
from emcp_bus.store import generation
from emcp_bus.store.keyring import Keyring, SealError
from emcp_bus.store.sql import lock

_IN_FLIGHT_MARGIN = 5.0


class Commit:
    """Reads once all that its entries need, under their clients' locks, and writes it back once."""

    def __init__(
        self,
        db: Connection,
        keyring: Keyring,
        writer: str,
        entries: Sequence[Entry],
        leases: Leases,
        *,
        is_last: bool,
    ) -> None:
        wanted = Wanted(entries)
        ending = leases.expired(math.inf if is_last else time.time())
        self.may_leave_leases = len(ending) == leases.ENDED_AT_ONCE
        lock(db, wanted.locks.union((writer,), [lease.owner for lease in ending]))
        self._db = db
        self._keyring = keyring
        self._may_lease = not is_last
        self._rated: list[Account] = []
        self.generation = generation.current(db)
        outdated = not wanted.decided_under <= {self.generation}
        self.standing = leases.load(
            db, wanted.standings, ending, self.generation, time.time(), outdated=outdated
        )
        self._nonces = Nonces(db, wanted.nonces)
        self._claims = Claims(db, wanted.claims, self.standing.now)
        self._desk = Desk(db, wanted.bindings, self.standing.now)
        self.events: list[Event] = []
        self.leases: list[Lease] = []
        """Those that the worker holds once this is committed."""

    def enter(self, entry: Entry) -> object:
        """The answer for whoever waits on the entry."""
        match entry:
            case Admission():
                return self._admit(entry)
            case Closing():
                return self._close(entry)
            case Event():
                self.events.append(entry)
                return True
            case Proof():
                return self._spend_proof(entry.name)
            case Toll():
                return self.standing.pay(entry.key, entry.meter)
            case Aside(account, decision, size):
                account.label(self.standing, decision.policy_decision_id)
                return account.charge_result(self.standing, decision, size)
            case Belated():
                self.events += entry.events
                if entry.counts:
                    entry.admission.account.charge_rate(self.standing)
                return True

    def save(self) -> None:
        if self._may_lease:
            self._lease_rates()
        self.standing.save(self._db)
        self._nonces.save(self._db)
        self._claims.save(self._db)

    def _lease_rates(self) -> None:
        leased = self.standing.leased
        stored = {
            line.key: account
            for account in self._rated
            for line in account.rates
            if line.key not in leased
        }
        for key, account in stored.items():
            meters = [line.meter for line in account.rates if line.key == key]
            if lease := reserve(self.standing, key, meters, account.owner, self.generation):
                self.leases.append(lease)

    def _admit(self, admission: Admission) -> Ruling | None:
        """None if the call was evaluated against a snapshot that no longer holds."""
        if admission.snapshot.generation != self.generation:
            return None
        self._rated.append(admission.account)
        ruling = self._rule(admission)
        self.events += decision_events(admission, ruling.decision)
        return ruling

    def _rule(self, admission: Admission) -> Ruling:
        account, call, decision = admission.account, admission.call, admission.proposed
        if refusal := account.count_call(self.standing, decision):
            return Ruling(refusal)
        if call.proof is not None and not self._spend_proof(call.proof):
            return _deny(decision, Reason.UNAUTHENTICATED, "This DPoP proof was used before.")
        if admission.idempotency_key and (repeat := self._repeat(admission)):
            return repeat
        if call.continuation and not self._round_is_good(admission, call.continuation):
            detail = (
                "This requestState is not valid, has expired or was used. Start the call again."
            )
            return _deny(decision, Reason.INVALID_REQUEST_STATE, detail)
        ruling = Ruling(account.judge(self.standing, decision))
        if admission.may_be_held and ruling.decision.outcome is not DENY:
            ruling = self._consult_approvals(admission, ruling.decision)
        if ruling.decision.outcome is ALLOW:
            self._book(admission, ruling)
        return ruling

    def _book(self, admission: Admission, ruling: Ruling) -> None:
        account, continuation = admission.account, admission.call.continuation
        decision_id = ruling.decision.policy_decision_id
        if account.budgets:
            approved = ruling.decision.reason is Reason.APPROVED
            run_time = _longest_run(admission) if account.meters.needs_the_end else 0.0
            ruling.charges = account.charge(self.standing, approved=approved, run_time=run_time)
        if account.labels:
            account.label(self.standing, decision_id)
        if continuation is not None:
            if round_key := admission.round_to_spend:
                self._nonces.spend(round_key, continuation.expires_at + PROOF_MEMORY)
        elif admission.idempotency_key:
            self._claims.claim(admission.idempotency_key, admission.fingerprints[0], decision_id)
            ruling.claimed_key = True

    def _round_is_good(self, admission: Admission, continuation: Continuation) -> bool:
        if admission.evaluation.capability is None:
            return True  # It is denied as any call of a hidden capability is.
        round_key = admission.round_to_spend
        spent = round_key is not None and self._nonces.is_spent(round_key)
        return continuation.expires_at > self.standing.now and not spent

    def _repeat(self, admission: Admission) -> Ruling | None:
        """The answer to a call whose idempotency key was claimed before."""
        claim = self._claims.get(admission.idempotency_key or "")
        if claim is None:
            return None
        decision, continuation = admission.proposed, admission.call.continuation
        if claim.arguments_digest not in admission.fingerprints:
            detail = "This idempotency key was used with other arguments."
            return _deny(decision, Reason.IDEMPOTENCY_CONFLICT, detail)
        if (result := self._stored_result(claim)) is not None:
            # The result reaches the caller again, so it counts as read again.
            admission.account.label(self.standing, decision.policy_decision_id)
            decision = amend(decision, ALLOW, Reason.IDEMPOTENT_REPLAY, None)
            return Ruling(decision, stored_result=result)
        if continuation and continuation.first_decision_id == claim.policy_decision_id:
            return None
        detail = "The call with this idempotency key is still running, or may have run."
        return _deny(decision, Reason.OUTCOME_UNKNOWN, detail)

    def _stored_result(self, claim: Claim) -> bytes | None:
        try:
            return claim.result(self._keyring)
        except SealError:
            return None

    def _consult_approvals(self, admission: Admission, decision: Decision) -> Ruling:
        continuation = admission.call.continuation
        if continuation is not None and continuation.approval_id is not None:
            return Ruling(_released(decision, continuation.approval_id))
        live = self._desk.find(admission.bindings)
        if live and live.status == "denied":
            detail = "A person refused this call. Do not try it again."
            return _deny(replace(decision, approval_id=live.id), Reason.APPROVAL_DENIED, detail)
        if live and live.status == "granted" and self._desk.close(live, "spent"):
            return Ruling(_released(decision, live.id), spent_approval=live.id)
        if live and live.status == "pending":
            # If it no longer needs a person, a later grant must not run it a second time.
            if decision.outcome is ALLOW and self._desk.close(live, "withdrawn"):
                return Ruling(decision)
            reason = Reason.APPROVAL_REQUIRED if decision.outcome is ALLOW else None
            held = replace(decision, outcome=REQUIRE_APPROVAL, approval_id=live.id)
            return Ruling(replace(held, reason=reason or decision.reason))
        if decision.outcome is ALLOW:
            return Ruling(decision)
        return self._open_request(admission, decision)

    def _open_request(self, admission: Admission, decision: Decision) -> Ruling:
        settings = admission.snapshot.configuration.bus.approvals
        caller, evaluation, now = admission.caller, admission.evaluation, self.standing.now
        assert evaluation.capability and evaluation.profile and evaluation.client
        manifest, registration = evaluation.capability.manifest, evaluation.client.client_id
        if self._desk.count_pending(caller.issuer, registration) >= settings.max_pending:
            detail = f"{settings.max_pending} calls of this client already wait for a person."
            return _deny(decision, Reason.TOO_MANY_PENDING_APPROVALS, detail)
        binding = admission.bindings[0]
        details = {
            "arguments": admission.call.arguments,
            "uri": evaluation.uri,
            "facts": evaluation.facts,
            "decided_by": evaluation.decided_by,
            "causes": admission.account.causes,
            "aliases": aliases_of(caller),
        }
        request = Request(
            id=new_id(),
            binding=binding,
            issuer=caller.issuer,
            client_id=caller.client_id,
            subject=caller.subject,
            registration=registration,
            profile_name=evaluation.profile.name,
            tool=manifest.name,
            version=manifest.version,
            risk_tier=manifest.risk_tier,
            approver_group=manifest.approval.group,
            reason=decision.reason.value,
            sealed_details=seal_details(self._keyring, binding, details),
            decision_id=searchable(admission.call.decision_id),
            policy_decision_id=decision.policy_decision_id,
            created_at=now,
            expires_at=now + settings.expires_after,
            announce_at=now if settings.webhook else None,
        )
        self._desk.open(request)
        return Ruling(replace(decision, approval_id=request.id))

    def _close(self, closing: Closing) -> Decision | None:
        """A decision if the result must be withheld."""
        admission, ending = closing.admission, closing.ending
        refusal = None
        if closing.settles:
            refusal = self._settle(admission, ending)
        event = closing.event
        if refusal is not None:
            event = replace(event, category="grl", reason_code=refusal.reason_code)
            event.payload = {**event.payload, "status": "withheld"}
        self.events.append(event)
        return refusal

    def _settle(self, admission: Admission, ending: Ending) -> Decision | None:
        ruling, continuation = admission.ruling, admission.call.continuation
        never_left = ending.status == "not_sent"
        for charge in ruling.charges:
            if never_left or charge.meter.measure == "in_flight":
                self.standing.refund(charge)
        if never_left and ruling.spent_approval:
            return_grant(self._db, ruling.spent_approval)
        refusal = None
        if size := len(ending.result or b"") + ending.error_size:
            refusal = admission.account.charge_result(self.standing, ruling.decision, size)
        first = (
            continuation.first_decision_id if continuation else ruling.decision.policy_decision_id
        )
        if ruling.claimed_key and (never_left or refusal):
            release_claim(self._db, first)
        elif ruling.claimed_key or continuation:
            is_final = ending.status != "input_required" and refusal is None
            if is_final and ending.result is not None:
                keep_result(self._db, self._keyring, first, ending.result)
        return refusal

    def _spend_proof(self, name: str) -> bool:
        return self._nonces.spend(name, self.standing.now + PROOF_MEMORY)


def _deny(decision: Decision, reason: Reason, detail: str) -> Ruling:
    return Ruling(amend(decision, DENY, reason, detail))


def _released(decision: Decision, approval_id: str) -> Decision:
    return amend(decision, ALLOW, Reason.APPROVED, None, approval_id=approval_id)


def _longest_run(admission: Admission) -> float:
    capability = admission.evaluation.capability
    assert capability is not None
    backend = admission.snapshot.configuration.backends[capability.backend]
    return backend.timeout + _IN_FLIGHT_MARGIN
