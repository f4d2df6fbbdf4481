"""One decision's story, from the journey that proposed it to the backend's outcome."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from emcp_bus.audit.batches import MOST_CHARACTERS
from emcp_bus.audit.browse import Page, TextFilter, browse
from emcp_bus.audit.search import Filter, Found
from emcp_bus.control.insight.paging import NotFound
from emcp_bus.store.database import Store
from emcp_bus.wire.json import decode

Event = dict[str, Any]

_MOST_EVENTS = 100
_MOST_SEARCHES = 24
_CLOCK_SLACK = 60.0


@dataclass(frozen=True)
class Timeline:
    events: list[Event]
    """The oldest first."""
    is_whole: bool


def timeline(store: Store, decision: str, approvals_last: float) -> Timeline:
    """`decision` is a journey's `decision_id` or a call's `policy_decision_id`.

    A held call and its repeat are two decisions, joined by their approval. No index leads from
    one to the other, but they lie within `approvals_last` seconds.
    """
    found: dict[Found, Event] = {}
    searches: dict[object, Filter] = {decision: Filter(decision=decision)}
    done: dict[object, Page] = {}
    while not _is_full(found) and len(done) < min(_MOST_SEARCHES, len(searches)):
        name = next(name for name in searches if name not in done)
        done[name] = browse(store, searches[name], _MOST_EVENTS)
        for each in done[name].events:
            found[each] = decode(each.body.encode())
            for lead, search in _leads(found[each], each.at, approvals_last + _CLOCK_SLACK):
                searches.setdefault(lead, search)
    if not found:
        raise NotFound(f"The audit log holds nothing of the decision {decision}.")
    is_whole = len(done) == len(searches) and not any(page.before for page in done.values())
    return Timeline([found[each] for each in sorted(found)], is_whole)


def _is_full(found: Collection[Found]) -> bool:
    return len(found) >= _MOST_EVENTS or sum(len(each.body) for each in found) >= MOST_CHARACTERS


def _leads(event: Event, at: float, reach: float) -> Iterator[tuple[object, Filter]]:
    # Only the bus sets a policy_decision_id. Any other event's payload is a client's own word.
    payload = event["payload"] if event["policy_decision_id"] else {}
    for name in (event["policy_decision_id"], event["decision_id"], payload.get("continues")):
        if name:
            yield name, Filter(decision=name)
    if approval := payload.get("approval_id"):
        near = TextFilter(at - reach, at + reach, event["client_id"], tool=event["tool"])
        near = replace(near, text=approval)
        yield (approval, "held"), replace(near, types=("tool_call_require_approval",))
        yield (approval, "released"), replace(near, reason="APPROVED")
