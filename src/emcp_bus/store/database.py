"""The store: one SQL database and the secret key that goes with it."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from emcp_bus.config.bus import Bus
from emcp_bus.config.folder import state_path
from emcp_bus.config.state import state_dir
from emcp_bus.errors import BusError
from emcp_bus.store.engines import postgres_engine, sqlite_engine
from emcp_bus.store.keyring import KEY_VARIABLE, PREVIOUS_KEYS_VARIABLE, Keyring, load_keyring
from emcp_bus.store.marks import read_mark, write_mark
from emcp_bus.store.migrations import is_current, migrate
from emcp_bus.store.sql import run

SQLITE_FILE = "emcp.db"

T = TypeVar("T")


class StoreUnavailable(BusError):
    """The database did not do what it was asked."""


class _Turn:
    """One writer at a time. SQLite's own busy handler polls; a file lock wakes the next at once."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("a")
        self._among_threads = threading.Lock()

    def __enter__(self) -> None:
        self._among_threads.acquire()
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX)
        except BaseException:
            self._among_threads.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            fcntl.flock(self.file, fcntl.LOCK_UN)
        finally:
            self._among_threads.release()


class _Reporting:
    """Turns what the database raises into StoreUnavailable."""

    def __init__(self, engine: Engine) -> None:
        self._failures = SQLAlchemyError, engine.dialect.loaded_dbapi.Error

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and isinstance(error, self._failures):
            cause = error.orig if isinstance(error, DBAPIError) else error
            # Later lines of a driver's message can quote a row.
            summary = str(cause).strip().partition("\n")[0]
            raise StoreUnavailable(f"The store is unavailable: {summary}") from error


class Store:
    def __init__(self, engine: Engine, keyring: Keyring, state_dir: Path) -> None:
        self.engine = engine
        self.keyring = keyring
        self.state_dir = state_dir
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._reporting = _Reporting(engine)
        self._turn: AbstractContextManager[None] = (
            _Turn(state_dir / "emcp.lock") if self.is_sqlite else nullcontext()
        )

    def connect(self) -> Connection:
        """A connection to hold over many transactions."""
        with self._reporting:
            return self.engine.connect()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection for queries. Each query sees what was committed before it began."""
        with self._reporting, self.engine.connect() as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction, on disk when the block ends."""
        with self._reporting, self.engine.connect() as db, self._turn, db.begin():
            self._begin(db)
            yield db

    def write_on(self, db: Connection, work: Callable[[], T]) -> T:
        """Does the work in a transaction on a held connection, which a failure leaves unfit.

        Most such transactions give SQLAlchemy no statement, and so are spared its bookkeeping.
        """
        with self._reporting, self._turn:
            driver: Any = db.connection.dbapi_connection
            try:
                self._begin(db)
                result = work()
                (db if db.in_transaction() else driver).commit()
            except BaseException:
                with suppress(StoreUnavailable), self._reporting:
                    driver.rollback()
                raise
        return result

    def _begin(self, db: Connection) -> None:
        if self.is_sqlite:
            run(db, "BEGIN IMMEDIATE")

    def close(self) -> None:
        self.engine.dispose()
        if isinstance(self._turn, _Turn):
            self._turn.file.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def store_exists(folder: Path, bus: Bus) -> bool:
    """False if opening the store would make a new SQLite file."""
    return bool(bus.store or bus.store_env_var) or (state_path(folder) / SQLITE_FILE).exists()


def open_store(folder: Path, bus: Bus) -> Store:
    """Connect, bring the tables up to date, and check that the key is this store's."""
    address = _address(bus)
    directory = state_dir(folder)
    try:
        keyring = load_keyring(directory, may_generate=address is None)
        engine = postgres_engine(address) if address else sqlite_engine(directory / SQLITE_FILE)
        store = Store(engine, keyring, directory)
    except OSError as error:
        raise BusError(f"Cannot use {error.filename}: {error.strerror}.") from error
    try:
        _prepare(store)
    except BusError:
        store.close()
        raise
    return store


def _address(bus: Bus) -> str | None:
    if bus.store_env_var is None:
        return bus.store
    if address := os.environ.get(bus.store_env_var):
        return address
    raise BusError(f"{bus.store_env_var} is not set; bus.yaml names it as store_env_var.")


def _prepare(store: Store) -> None:
    with store.read() as db:
        if is_current(db) and read_mark(db, "key id") == store.keyring.current.id:
            return
        if store.is_sqlite:
            with store._turn:
                db.exec_driver_sql("PRAGMA journal_mode=WAL")
    with store.write() as db:
        migrate(db)
        _adopt_key(db, store.keyring)


def _adopt_key(db: Connection, keyring: Keyring) -> None:
    """A machine with the wrong key would write events that nobody could verify."""
    in_use = read_mark(db, "key id")
    declared_lost = f"lost:{in_use}" in os.environ.get(PREVIOUS_KEYS_VARIABLE, "")
    if in_use is not None and in_use not in keyring.keys and not declared_lost:
        raise BusError(
            f"This store was last used with another secret key (id {in_use}).",
            f"Set {KEY_VARIABLE} to that key. To rotate it, list it in {PREVIOUS_KEYS_VARIABLE};"
            f" if it is gone for good, list lost:{in_use} there.",
        )
    write_mark(db, "key id", keyring.current.id)
