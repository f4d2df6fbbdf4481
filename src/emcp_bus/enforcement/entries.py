"""What a worker can put into a commit, and the locks and rows that each entry needs."""

from collections.abc import Sequence

from msgspec import Struct

from emcp_bus.audit.events import Event
from emcp_bus.enforcement.admission import Admission, Ending
from emcp_bus.enforcement.settle import Account, Line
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
        self._follow_ups: list[tuple[int | None, Sequence[Line]]] = []
        """Changes for calls that were decided earlier, and under which generation, if known."""
        for entry in entries:
            match entry:
                case Admission():
                    self._for_call(entry)
                case Closing() if not entry.settles:
                    pass
                case Closing() | Belated():
                    account = entry.admission.account
                    self._for_account(account)
                    lines = account.budgets if type(entry) is Closing else account.rates
                    self._follow_ups.append((entry.admission.snapshot.generation, lines))
                case Aside():
                    self._for_account(entry.account)
                    self._follow_ups.append((None, entry.account.budgets))
                case Proof():
                    self.nonces.add(entry.name)
                case Toll():
                    self.locks.add(entry.key)
                    self.standings[entry.key] = 1
        self.locks |= self.nonces

    def outdated(self, generation: int) -> set[str]:
        """The counters that will be changed under limits which may no longer hold."""
        return {line.key for of, lines in self._follow_ups if of != generation for line in lines}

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
