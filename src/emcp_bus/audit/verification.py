"""Proves that the log is what the bus wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection

from emcp_bus.audit.batches import STREAMED
from emcp_bus.audit.checkpoints import Checkpoint, Head
from emcp_bus.audit.walk import ROWS, Fault, Walk
from emcp_bus.store.database import Store


@dataclass(frozen=True)
class Report:
    events: int
    chains: int
    pruned: int
    faults: list[Fault]
    checkpoint: Checkpoint
    """Where each chain's sound part ends."""


def verify_log(store: Store, earlier: Checkpoint | None = None) -> Report:
    heads = earlier.chains if earlier else {}
    walk, count, taken_at = Walk(store.keyring), 0, datetime.now(UTC)
    with _one_moment(store) as db:
        walk.meet_chains(db)
        pruned = sum(position.sequence for position in walk.positions.values())
        for row in db.execute(ROWS, execution_options=STREAMED):
            count += 1
            if walk.step(db, row) and heads:
                head = heads.get(row.chain)
                if head and head.sequence == row.sequence and head.mac != row.mac.hex():
                    detail = "the chain up to here is not the one in the checkpoint"
                    walk.fail("edited", row.chain, row.sequence, detail, row.body)
    _check_ends(walk, heads)
    ends = {name: Head(end.sequence, end.mac.hex()) for name, end in walk.positions.items()}
    return Report(count, len(ends), pruned, walk.faults, Checkpoint(taken_at, ends))


def _check_ends(walk: Walk, heads: dict[str, Head]) -> None:
    for chain, head in heads.items():
        if chain not in walk.positions:
            walk.fail(
                "removed", chain, 1, f"the whole chain is gone; it had {head.sequence} events"
            )
    for chain, end in walk.positions.items():
        known = max(end.reported_length, heads[chain].sequence if chain in heads else 0)
        if end.sequence < known:
            last = f" after {end.last_event_id}" if end.last_event_id else ""
            detail = f"the chain is cut off{last}; it had {known} events"
            walk.fail("removed", chain, end.sequence + 1, detail)


@contextmanager
def _one_moment(store: Store) -> Iterator[Connection]:
    """Reads that see neither the writers nor the pruning that go on meanwhile."""
    with store.read() as db:
        if store.is_sqlite:
            db.exec_driver_sql("BEGIN")
        else:
            db.execution_options(isolation_level="REPEATABLE READ")
        yield db
