"""A JSON Lines file that follows the log, for a SIEM's shipper to read."""

import os
from pathlib import Path

import msgspec
from sqlalchemy import Connection

from emcp_bus.audit.batches import MOST_CHARACTERS
from emcp_bus.audit.cursor import BATCH, Cursor, read_on
from emcp_bus.store.database import Store
from emcp_bus.store.marks import read_mark, write_mark

_CURSOR = "audit feed cursor"


def read_cursor(db: Connection) -> Cursor:
    return msgspec.json.decode(read_mark(db, _CURSOR) or "{}", type=Cursor)


def feed_once(store: Store, path: Path) -> int:
    """Append the next events, and say how many: fewer than BATCH once it has caught up."""
    count = 0
    while count < BATCH:
        sizes = list(map(len, _feed_batch(store, path)))
        count += len(sizes)
        if sum(sizes) < MOST_CHARACTERS:
            break
    return count


def _feed_batch(store: Store, path: Path) -> list[str]:
    """A crash repeats lines, and loses none."""
    with store.read() as db:
        cursor = read_cursor(db)
        bodies, moved = read_on(db, cursor)
    if bodies:
        _append(path, "".join([f"{body}\n" for body in bodies]).encode())
    if moved != cursor:
        with store.write() as db:
            write_mark(db, _CURSOR, msgspec.json.encode(moved).decode())
    return bodies


def _append(path: Path, lines: bytes) -> None:
    """The file is opened anew each time, so that it can be rotated by renaming it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # A pipe, or /dev/stdout.
        with path.open("ab") as stream:
            stream.write(lines)
        return
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
        size = file.seek(0, os.SEEK_END)
        # A crash or a full disk may have left half a line, which must not spoil a whole one.
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.write(b"\n")
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())
