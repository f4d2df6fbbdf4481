"""Statements for the call path, and the few things that the two databases spell differently.

SQLAlchemy takes longer to compile and to execute these statements than the database takes to run
them, so they are plain SQL that both databases accept, handed to the driver.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING, Any

from sqlalchemy import Column, Connection, Table

from emcp_bus.wire.json import encode

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

_MAX_ROWS = 64

Row = Sequence[Any]


def insert(dialect: str, table: Table) -> "sqlite.Insert | postgresql.Insert":
    """An INSERT that can take an ON CONFLICT clause. `dialect` is `db.dialect.name`."""
    # By name, since loading the dialect that is not in use would slow each command's start.
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)  # type: ignore[no-any-return]


def key_of(*parts: object) -> str:
    """A short key for values of any length and content."""
    return hashlib.blake2b(encode(parts), digest_size=16).hexdigest()


def lock(db: Connection, names: Iterable[object]) -> None:
    """Wait for, and hold until the transaction ends, one lock for each name.

    A SQLite transaction is alone already. Taking locks in order rules out deadlock.
    """
    if db.dialect.name == "postgresql":
        keys = sorted({int(key_of(name)[:15], 16) for name in names})
        run(db, "SELECT pg_advisory_xact_lock(unnest(?::bigint[]))", (keys,))


def run(db: Connection, statement: str, values: Sequence[Any] = ()) -> list[Row]:
    """`statement` has a ? for each value."""
    if db.dialect.name == "postgresql":
        statement = statement.replace("?", "%s")
    driver: Any = db.connection.dbapi_connection
    cursor = driver.execute(statement, values)
    return cursor.fetchall() if cursor.description else []


class Batched:
    """One statement for many rows. `row` is repeated for each, at the {} in `statement`."""

    def __init__(self, statement: str, row: str) -> None:
        self._for_rows = cache(lambda count: statement.format(",".join([row] * count)))

    def __call__(self, db: Connection, rows: Sequence[Row]) -> list[Row]:
        if len(rows) > _MAX_ROWS:
            starts = range(0, len(rows), _MAX_ROWS)
            return [found for at in starts for found in self(db, rows[at : at + _MAX_ROWS])]
        return run(db, self._for_rows(len(rows)), [*chain(*rows)]) if rows else []


def select_by(
    key: Column[Any], *columns: Column[Any]
) -> Callable[[Connection, Iterable[str]], list[Row]]:
    """Takes keys; gives the key and `columns` of each match."""
    names = ", ".join(column.name for column in (key, *columns))
    select = Batched(f"SELECT {names} FROM {key.table.name} WHERE {key.name} IN ({{}})", "?")
    return lambda db, keys: select(db, list(zip(keys))) if keys else []


def insert_into(table: Table, *, replace: bool = False) -> Batched:
    """Takes rows with a value for each column in order, less one that numbers itself."""
    names = [column.name for column in table.c if column is not table.autoincrement_column]
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {{}}"
    if replace:
        changes = ", ".join(f"{name} = excluded.{name}" for name in names if name != "key")
        statement += f" ON CONFLICT (key) DO UPDATE SET {changes}"
    return Batched(statement, f"({','.join('?' * len(names))})")
