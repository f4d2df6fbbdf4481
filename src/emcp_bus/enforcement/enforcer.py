"""One worker's way from a call to a recorded decision."""

import asyncio
import logging
from collections.abc import Mapping
from time import monotonic, perf_counter
from typing import Self

from emcp_bus.audit.events import Event
from emcp_bus.downstream.errors import CredentialUnavailable
from emcp_bus.enforcement.admission import Admission, Ending, Ruling
from emcp_bus.enforcement.call import Call, Evaluation
from emcp_bus.enforcement.entries import Aside, Proof, Toll
from emcp_bus.enforcement.evaluate import evaluate
from emcp_bus.enforcement.floods import Floods
from emcp_bus.enforcement.follower import Follower
from emcp_bus.enforcement.ledger import COMMIT_TIMEOUT, Ledger
from emcp_bus.enforcement.lookups import LiveSources
from emcp_bus.enforcement.records import decision_events, record_of_arguments
from emcp_bus.enforcement.settle import Account, amend, counter_key
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.fabric.fabric import Fabric
from emcp_bus.identity.caller import Caller
from emcp_bus.limits.meters import Meter, timed
from emcp_bus.pdp.decision import DENY, Decision, Reason
from emcp_bus.store.database import Store, StoreUnavailable
from emcp_bus.store.sweep import sweep
from emcp_bus.store.threads import in_thread
from emcp_bus.telemetry.metrics import metrics

__all__ = ["Admission", "Ending", "Enforcer"]

logger = logging.getLogger(__name__)

_SUMMARY_SECONDS = 5.0
_SWEEP_SECONDS = 15.0
_FRESH_SECONDS = 0.02
"""Less than a command takes to exit after its commit, and it bounds the reads under a flood."""
_MAX_ATTEMPTS = 8
_RATE_LIMITED = Reason.RATE_LIMITED
_NO_HEADERS: Mapping[str, str] = {}


class Enforcer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.fabric = Fabric()
        self._floods = Floods()

    async def __aenter__(self) -> Self:
        self.ledger = Ledger(self.store)
        self._sources = LiveSources(self.fabric, self.ledger, self.store.keyring)
        try:
            self._follower = Follower(self.store, self._adopt)
        except BaseException:
            await self.ledger.close()
            raise
        chores = self._follower.follow(), self._summarise_floods(), self._sweep()
        self._chores = [asyncio.create_task(chore) for chore in chores]
        return self

    async def __aexit__(self, *_: object) -> None:
        for chore in self._chores:
            chore.cancel()
        for summary in self._floods.summary():
            self.record(summary)
        await self.fabric.close()
        await self._sources.close()
        await self.ledger.close()

    @property
    def healthy(self) -> bool:
        """Whether decisions reach the store, and the snapshot follows it."""
        return self.ledger.outage is None and not self._follower.failing

    async def admit(self, caller: Caller, call: Call) -> Admission:
        """Decide a call, durably. Whatever goes wrong on the way denies it."""
        keyring = self.store.keyring
        if self._floods.last_answer(self.snapshot, caller, call) and (
            refusal := await self._again(caller, call)
        ):
            refused = Evaluation(refusal)
            return _counted(Admission(self.snapshot, caller, call, refused, _NO_HEADERS, keyring))
        for _ in range(_MAX_ATTEMPTS):
            snapshot, clock = self.snapshot, perf_counter()
            evaluation = await evaluate(snapshot, caller, call, self._sources)
            clock = metrics.decision.since(clock)
            headers = await self._credential(evaluation, caller)
            clock = metrics.credential.since(clock)
            admission = Admission(snapshot, caller, call, evaluation, headers, keyring)
            admission.arguments_record = record_of_arguments(admission, keyring)
            ruling = await self.ledger.admit(admission)
            admission.committed_at = metrics.commit.since(clock)
            if ruling is not None:
                if ruling.decision.reason is _RATE_LIMITED:
                    self._floods.block(admission)
                return _counted(admission)
            # The configuration or the revocations have changed: decide again under the new ones.
            if not await self._catch_up(snapshot):
                break
        return _counted(self._refuse_undecided(admission))

    def finish(
        self, admission: Admission, ending: Ending
    ) -> "asyncio.Future[Decision | None] | None":
        """Record the end of an allowed call. Await a future before replying: a decision from it
        takes the place of the result."""
        assert admission.evaluation.capability is not None
        backend = admission.evaluation.capability.backend
        metrics.backend[backend].since(admission.committed_at)
        metrics.endings[backend, ending.status] += 1
        return self.ledger.close_call(admission, ending)

    async def disclose(self, account: Account, decision: Decision, size: int) -> Decision | None:
        """Books the bytes and labels of what is no call's result. A decision withholds it."""
        refusal: Decision | None = await self.ledger.ask(Aside(account, decision, size))
        return refusal

    def record(self, event: Event) -> None:
        """The event rides in the next commit."""
        self.ledger.record(event)

    async def record_durably(self, event: Event) -> bool:
        return bool(await self.ledger.ask(event))

    def count_refusal(self, reason: str) -> None:
        metrics.refusals[reason] += 1
        self._floods.count(reason)

    async def spend_proof(self, proof: str) -> bool:
        return bool(await self.ledger.ask(Proof(proof)))

    async def admit_request(self, caller: Caller, name: str, calls: int, per: float) -> int | None:
        """Holds requests that are not calls to a rate. Gives the seconds to wait, if any."""
        registered = self.snapshot.registration(caller)
        client_id = registered[0].client_id if registered else caller.client_id
        meter = timed(Meter("calls", calls, per))
        wait: int | None = await self.ledger.ask(
            Toll(counter_key((caller.issuer, client_id, name), meter), meter)
        )
        return self._counted_wait(caller, wait)

    def admit_list(self, caller: Caller) -> int | None:
        """The same, for a list of a registered client."""
        registered = self.snapshot.registration(caller)
        wait = self._floods.wait_to_list(caller, *registered) if registered else None
        return self._counted_wait(caller, wait)

    async def next_snapshot(self) -> Snapshot:
        return await self._follower.next_snapshot()

    async def refresh(self) -> bool:
        return await self._follower.refresh()

    def _counted_wait(self, caller: Caller, wait: int | None) -> int | None:
        if wait is not None:
            metrics.refusals[Reason.RATE_LIMITED] += 1
            self._floods.count(Reason.RATE_LIMITED, caller)
        return wait

    def _adopt(self, snapshot: Snapshot) -> None:
        configuration = snapshot.configuration
        self.fabric.configure(configuration.backends, configuration.bus.limits)
        self._sources.configure(snapshot)
        self._floods.forget()
        self.snapshot = snapshot

    async def _again(self, caller: Caller, call: Call) -> Decision | None:
        """The last refusal, unless a change that this worker has yet to see has lifted it."""
        if self.healthy and monotonic() - self._follower.read_at > _FRESH_SECONDS:
            await self._catch_up(self.snapshot)
        return self._floods.refusal(self.snapshot, caller, call)

    async def _catch_up(self, stale: Snapshot) -> bool:
        if self.snapshot is not stale:
            return True
        try:
            return await asyncio.wait_for(self.refresh(), 2 * COMMIT_TIMEOUT)
        except TimeoutError:
            return False

    async def _credential(self, evaluation: Evaluation, caller: Caller) -> Mapping[str, str]:
        """Before the commit, so that nothing is spent on a call that cannot leave."""
        if evaluation.capability is None or evaluation.decision.outcome is DENY:
            return _NO_HEADERS
        try:
            backend = evaluation.capability.backend
            return await self.fabric.credentials(backend, caller)
        except CredentialUnavailable as error:
            reason, evaluation.finding = Reason.BACKEND_CREDENTIAL_UNAVAILABLE, error.message
        except KeyError:
            reason, evaluation.finding = Reason.UNROUTABLE_CAPABILITY, "its backend was removed"
        evaluation.decision = amend(evaluation.decision, DENY, reason, None)
        return _NO_HEADERS

    def _refuse_undecided(self, admission: Admission) -> Admission:
        admission.evaluation.finding = "the current configuration could not be loaded"
        decision = amend(admission.proposed, DENY, Reason.PDP_UNAVAILABLE, None)
        admission.ruling = Ruling(decision)
        for event in decision_events(admission, decision):
            self.record(event)
        return admission

    async def _summarise_floods(self) -> None:
        while True:
            await asyncio.sleep(_SUMMARY_SECONDS)
            for summary in self._floods.summary():
                self.record(summary)

    async def _sweep(self) -> None:
        while True:
            try:
                await in_thread(sweep, self.store)
            except StoreUnavailable as error:
                logger.warning("Expired rows stay for now. %s", error.message)
            await asyncio.sleep(_SWEEP_SECONDS)


def _counted(admission: Admission) -> Admission:
    decision = admission.ruling.decision
    metrics.decisions[decision.outcome, decision.reason] += 1
    return admission
