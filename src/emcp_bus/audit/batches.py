"""Reading events in bounded memory, although a client can report events of a megabyte each."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Executable, Row

MOST_CHARACTERS = 4_000_000
STREAMED = {"yield_per": 50}
"""Options for a query, without which PostgreSQL's driver fetches all its rows at once."""


def take_batch(db: Connection, query: Executable) -> tuple[Sequence[Row[*tuple[Any, ...]]], bool]:
    """The first rows of a query that selects `body`, and whether their size cut them short."""
    taken, room = [], MOST_CHARACTERS
    with db.execute(query, execution_options=STREAMED) as rows:
        body = list(rows.keys()).index("body")
        for row in rows:
            taken.append(row)
            if (room := room - len(row[body])) <= 0:
                return taken, True
    return taken, False
