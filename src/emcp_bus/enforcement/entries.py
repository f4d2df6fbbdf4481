"""What a worker can put into a commit, and the locks and rows that each entry needs."""

from collections.abc import Sequence

from msgspec import Struct

from emcp_bus.audit.events import Event
from emcp_bus.enforcement.admission import Admission, Ending
from emcp_bus.enforcement.settle import Account
from emcp_bus.limits.meters import Meter
from emcp_bus.pdp.decision import Decision


class Closing(Struct):
    """The end of an allowed call."""

    admission: Admission
    ending: Ending
    event: Event
    settles: bool


class Aside(Struct):
    """A backend's words that are no call's result: progress, a log message or a completion."""

    account: Account
    decision: Decision
    size: int


class Belated(Struct):
    """A decision that was made while the store was away."""

    admission: Admission
    events: list[Event]
    counts: bool


class Proof(Struct):
    name: str


class Toll(Struct):
    """A request that is not a call, but has a rate."""

    key: str
    meter: Meter


Entry = Admission | Closing | Aside | Belated | Proof | Toll | Event


def needs_settling(admission: Admission, ending: Ending) -> bool:
    """Whether the end of the call changes more than the record."""
    ruling = admission.ruling
    return bool(
        (ending.status == "not_sent" and (ruling.charges or ruling.spent_approval))
        or admission.account.meters.needs_the_end
        or ruling.claimed_key
        or admission.call.continuation
    )


class Wanted:
    """The locks and rows that some entries need."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.locks: set[object] = set()
        self.standings: dict[str, int] = {}
        """With the most calls that may be charged to each."""
        self.nonces: set[str] = set()
        self.claims: set[str] = set()
        self.bindings: set[str] = set()
        self.decided_under: set[int | None] = set()
        """The generations, if known, of the earlier calls whose counters or labels will change."""
        for entry in entries:
            match entry:
                case Admission():
                    self._for_call(entry)
                case Closing() if not entry.settles:
                    pass
                case Closing() | Belated():
                    self._for_account(entry.admission.account)
                    self.decided_under.add(entry.admission.snapshot.generation)
                case Aside():
                    self._for_account(entry.account)
                    self.decided_under.add(None)
                case Proof():
                    self.nonces.add(entry.name)
                case Toll():
                    self.locks.add(entry.key)
                    self.standings[entry.key] = 1
        self.locks |= self.nonces

    def _for_account(self, account: Account) -> None:
        self.locks.add(account.owner)
        account.note_keys(self.standings)

    def _for_call(self, admission: Admission) -> None:
        self._for_account(admission.account)
        self.bindings.update(admission.bindings)
        if admission.idempotency_key:
            self.claims.add(admission.idempotency_key)
        if admission.call.proof:
            self.nonces.add(admission.call.proof)
        if admission.call.continuation and (round_key := admission.round_to_spend):
            self.nonces.add(round_key)
