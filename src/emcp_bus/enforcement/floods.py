"""Refuses floods without the store, and counts them instead of recording each request."""

import math
import time
from collections import Counter

from msgspec.structs import replace

from emcp_bus.audit.events import Event, event
from emcp_bus.config.clients import Client
from emcp_bus.config.profiles import Profile
from emcp_bus.enforcement.admission import Admission
from emcp_bus.enforcement.call import Call
from emcp_bus.enforcement.snapshot import Snapshot
from emcp_bus.identity.caller import Caller
from emcp_bus.limits.meters import DEFAULT_RATE, Meter, meters_for, timed
from emcp_bus.limits.standing import Standing
from emcp_bus.pdp.decision import Decision

_OFF_MENU = ""
"""All the names that lead to no capability run through the same limits."""

_Who = str | tuple[str, str | None] | None
"""A subject, if the limit tells them apart. With its token, which alone may be revoked."""
_Scope = tuple[str, str, _Who]
"""Issuer and client, and who of it."""
_Blocks = dict[str | None, tuple[float, Decision]]
"""Until when, and with which answer: by capability, or under None for all of them."""


class Floods:
    def __init__(self) -> None:
        self._blocked: dict[_Scope, _Blocks] = {}
        self._counts: Counter[tuple[str, str | None, str | None]] = Counter()
        self._lists = Standing(time.time())

    def refusal(self, snapshot: Snapshot, caller: Caller, call: Call) -> Decision | None:
        """Counts the call, if the last answer stands."""
        if decision := self.last_answer(snapshot, caller, call):
            self.count(decision.reason, caller)
        return decision

    def last_answer(self, snapshot: Snapshot, caller: Caller, call: Call) -> Decision | None:
        """The store's last refusal, for as long as it cannot be different."""
        if not self._blocked:
            return None
        for who in (None, caller.subject, (caller.subject, caller.token_id)):
            if not (blocks := self._blocked.get((caller.issuer, caller.client_id, who))):
                continue
            for tool in (None, _capability_asked(snapshot, caller, call)):
                blocked = blocks.get(tool)
                if blocked and (wait := blocked[0] - time.monotonic()) > 0:
                    return replace(blocked[1], retry_after=math.ceil(wait))
        return None

    def block(self, admission: Admission) -> None:
        """After a call that was rate-limited."""
        account, caller = admission.account, admission.caller
        meter = account.exceeded
        if meter is None or meter.measure != "calls":
            return
        who: _Who = caller.subject if meter.by_subject else None
        if account.is_refused:
            who = caller.subject, caller.token_id
        capability = admission.evaluation.capability
        asked = capability.name if capability else _OFF_MENU
        tool = None if account.rate_holds_for_all_tools else asked
        blocks = self._blocked.setdefault((caller.issuer, caller.client_id, who), {})
        blocks[tool] = time.monotonic() + account.wait, admission.decision

    def wait_to_list(self, caller: Caller, client: Client, profile: Profile) -> int | None:
        """Lists need no store, so each worker bounds them, and with them their events.

        The bound is the default rate of calls, or the profile's own if that is higher.
        """
        rates = (meter for meter in meters_for(profile, None) if meter.measure == "calls")
        # Timed afresh, or each list would be kept for the longest window of the profile's calls.
        meter = timed(max((DEFAULT_RATE, *rates), key=_per_second))
        self._lists.now = time.time()
        return self._lists.pay(f"{caller.issuer} {client.client_id}", meter)

    def count(self, reason: str, caller: Caller | None = None) -> None:
        issuer, client_id = (caller.issuer, caller.client_id) if caller else (None, None)
        self._counts[reason, issuer, client_id] += 1

    def forget(self) -> None:
        """A new snapshot may have other limits."""
        self._blocked = {}

    def summary(self) -> list[Event]:
        """One event for each reason and client refused since the last summary."""
        now = time.monotonic()
        self._blocked = {
            scope: blocks
            for scope, blocks in self._blocked.items()
            if any(until > now for until, _ in blocks.values())
        }
        counts, self._counts = self._counts, Counter()
        return [
            event(
                "requests_refused",
                issuer=issuer,
                client_id=client_id,
                reason_code=str(reason),
                payload={"count": count},
            )
            for (reason, issuer, client_id), count in counts.items()
        ]


def _capability_asked(snapshot: Snapshot, caller: Caller, call: Call) -> str:
    menu = snapshot.menu_for(caller)
    if call.kind == "resource":
        located = menu.locate(call.name)
        return located.name if located else _OFF_MENU
    entry = menu.find(call.kind, call.name)
    return entry.capability.name if entry else _OFF_MENU


def _per_second(rate: Meter) -> float:
    return float(rate.ceiling_in(None) or 0) / rate.window
