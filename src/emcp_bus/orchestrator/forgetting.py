"""Erasing journeys. Never done unasked, since only its checkpoints say that a journey has run."""

import sqlite3
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from emcp_bus.errors import BusError
from emcp_bus.orchestrator.state import ThreadName
from emcp_bus.orchestrator.storage import open_storage


def forget_journeys(
    location: str | Path,
    *,
    journey_id: str | None = None,
    subject_id: str | None = None,
    older_than: timedelta | None = None,
) -> int:
    """Erases the journeys that meet all that is given, and counts them. Frequency caps stay.

    `location` is as for `open_storage`. A journey's age counts from its last checkpoint.
    """
    if journey_id is None and subject_id is None and older_than is None:
        raise ValueError("give journey_id, subject_id or older_than")
    if "://" not in str(location) and not Path(location).exists():
        raise BusError(f"there are no checkpoints at {location}")
    with open_storage(location) as storage:
        saver: Any = storage.checkpointer
        journeys = [
            threads
            for (journey, subject), threads in _threads_by_journey(saver).items()
            if journey_id in (None, journey)
            and subject_id in (None, subject)
            and (older_than is None or all(_age(saver, each) > older_than for each in threads))
        ]
        for threads in journeys:
            for thread in threads:
                saver.delete_thread(thread)
        if isinstance(saver.conn, sqlite3.Connection):
            # Or the deleted rows could still be read from the file.
            saver.conn.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    return len(journeys)


def _threads_by_journey(saver: Any) -> dict[tuple[str, str], list[str]]:
    journeys = defaultdict(list)
    # The checkpointers' own `list` would load every checkpoint.
    for row in saver.conn.execute("SELECT DISTINCT thread_id FROM checkpoints"):
        thread = row["thread_id"] if isinstance(row, dict) else row[0]
        if name := ThreadName.parse(thread):
            journeys[name.journey_id, name.subject_id].append(thread)
    return journeys


def _age(saver: Any, thread: str) -> timedelta:
    checkpoint = saver.get({"configurable": {"thread_id": thread}})
    return datetime.now(UTC) - datetime.fromisoformat(checkpoint["ts"])
