"""A connection to eduwatch.db, and its transactions."""

import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import psutil

from eduwatch.atomic_write import replace_atomically
from eduwatch.errors import Problem
from eduwatch.store import migrations

if TYPE_CHECKING:
    from sqlite_utils import Database

STORE_FILE = "eduwatch.db"
BUSY_TIMEOUT_SECONDS = 15
# The first version with STRICT tables. Older ones report the schema as corrupt.
MIN_SQLITE_VERSION = (3, 37)
# The number of plain rows that one transaction writes in a few milliseconds.
WRITE_BATCH_SIZE = 2000
_QUEUE_POLL_SECONDS = 0.002

_Item = TypeVar("_Item")


class Store:
    """A connection for one thread. `actor` is recorded in the audit log. A temporary copy has no `path`."""

    def __init__(
        self, connection: sqlite3.Connection, actor: str | None = None, path: Path | None = None
    ) -> None:
        self.connection = connection
        self.path = path
        self.actor = actor or psutil.Process().username()
        # Without this, a deleted name stays readable in the file's free pages.
        connection.execute("PRAGMA secure_delete = ON")

    @classmethod
    def open(cls, path: Path, actor: str | None = None) -> Self:
        """Open the store at `path`, creating or migrating it if necessary."""
        _check_sqlite_version()
        _create_private_file(path)
        store = cls(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None), actor, path)
        try:
            if not migrations.is_up_to_date(store.connection):
                store._migrate(path)
            store.connection.execute("PRAGMA journal_size_limit = 33554432")
        except BaseException:
            store.close()
            raise
        return store

    def _migrate(self, path: Path) -> None:
        from filelock import FileLock

        with FileLock(path.with_name(".migration.lock"), mode=0o600):
            if migrations.is_up_to_date(self.connection):
                return
            if version := len(migrations.get_applied_names(self.connection)):
                self.back_up(path.with_name(f"{path.stem}-format-{version}.db"), replace=True)
            self.connection.execute("PRAGMA page_size = 16384")
            self.connection.execute("PRAGMA journal_mode = WAL")
            with self.write_transaction():
                migrations.apply_pending(self.database)

    @cached_property
    def database(self) -> "Database":
        """The connection as a sqlite-utils database, for inserts and schema changes."""
        # Imported on first use, so that read-only commands do not load it.
        from sqlite_utils import Database

        return Database(self.connection, execute_plugins=False, recursive_triggers=False)

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def write_transaction(self) -> Iterator[None]:
        """Begin a write transaction, or join the current one.

        It takes the write lock immediately, because upgrading a read lock ignores the busy timeout.
        """
        with self._transaction("BEGIN IMMEDIATE", self._acquire_queue_lock):
            yield

    def _acquire_queue_lock(self) -> AbstractContextManager[object]:
        """Return the file lock that a connection holds while it waits for SQLite's write lock.

        SQLite's waiters only poll, so without it a cycle's consecutive transactions starve the console.
        """
        from filelock import FileLock

        if self.path is None:
            return nullcontext()
        lock = FileLock(self.path.with_name(".write.lock"), mode=0o600)
        return lock.acquire(BUSY_TIMEOUT_SECONDS, _QUEUE_POLL_SECONDS)

    def write_in_batches(
        self,
        items: Sequence[_Item],
        write: Callable[[Sequence[_Item]], object],
        batch_size: int = WRITE_BATCH_SIZE,
    ) -> None:
        """Call `write` on each `batch_size` of `items` in its own transaction, so other writers can run."""
        for start in range(0, len(items), batch_size):
            with self.write_transaction():
                write(items[start : start + batch_size])

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Begin a transaction whose reads share one snapshot, or join the current one."""
        with self._transaction("BEGIN", nullcontext):
            yield

    @contextmanager
    def _transaction(
        self, begin_sql: str, acquire_lock: Callable[[], AbstractContextManager[object]]
    ) -> Iterator[None]:
        if self.connection.in_transaction:
            yield
            return
        with acquire_lock():
            self.connection.execute(begin_sql)
        with self.connection:
            yield

    def fetch_all(self, sql: str, *params: object) -> list[sqlite3.Row]:
        """Return all rows of `sql` with `params`. Only for use within this package."""
        cursor = self.connection.cursor()
        cursor.row_factory = sqlite3.Row
        return cursor.execute(sql, params).fetchall()

    def fetch_scalar(self, sql: str, *params: object) -> Any:
        """Return the first column of the first row of `sql` with `params`, or None."""
        rows = self.connection.execute(sql, params).fetchall()
        return rows[0][0] if rows else None

    def get_next_id(self, table: str) -> int:
        """Return the next AUTOINCREMENT id of `table`. The caller must exclude its other writers."""
        return int(self.fetch_scalar("SELECT seq FROM sqlite_sequence WHERE name = ?", table) or 0) + 1

    def insert(self, table: str, row: Mapping[str, object]) -> int:
        """Insert `row` into `table`, and return its rowid."""
        with self.write_transaction():
            return self.database.table(table).insert(dict(row)).last_rowid or 0

    def insert_prepared(
        self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]], *, replace: bool = False
    ) -> int:
        """Insert `rows` of `columns` into `table` with a prepared statement, and return the last rowid.

        `replace` overwrites a row with the same key. Use it for tables with a row per student, alert or
        partition. With sqlite-utils, which also inserts at most 999 columns, a `run` that raises 5,000 alerts
        took 14.6 s of CPU time against 10.8 s, and the first import of 2,500 partitions a fifth longer.
        """
        verb = "REPLACE" if replace else "INSERT"
        sql = f"{verb} INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        self.connection.executemany(sql, rows)
        return int(self.fetch_scalar("SELECT last_insert_rowid()"))

    def insert_many(
        self,
        table: str,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        ignore: bool = False,
        replace: bool = False,
    ) -> None:
        """Insert `rows` of `columns` into `table`. `ignore` or `replace` resolves a duplicate key."""
        records = itertools.chain([list(columns)], rows)
        with self.write_transaction():
            self.database.table(table).insert_all(records, ignore=ignore, replace=replace)

    def back_up(self, path: Path, *, replace: bool = False) -> None:
        """Atomically write a consistent copy to `path`, without blocking other connections.

        An existing file is an error unless `replace` is true.
        """
        if path.exists() and not replace:
            raise Problem(f"{path} already exists; choose another name, or move it first.")
        with replace_atomically(path) as temporary_path, closing(sqlite3.connect(temporary_path)) as copy:
            self.connection.backup(copy)


def open_store(workspace_directory: Path) -> "closing[Store]":
    """Open the existing store in `workspace_directory` without loading the settings."""
    if not (workspace_directory / STORE_FILE).exists():
        raise Problem(
            f"There is no {STORE_FILE} in {workspace_directory.resolve()};"
            " make it with `eduwatch run`, or use -w."
        )
    return closing(Store.open(workspace_directory / STORE_FILE))


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        required = ".".join(map(str, MIN_SQLITE_VERSION))
        raise Problem(
            f"eduwatch requires SQLite {required} or later, but this Python uses {sqlite3.sqlite_version};"
            " install a Python with a newer SQLite, or use the Docker image."
        )


def _create_private_file(path: Path) -> None:
    # Only when it is absent: closing any descriptor of a database drops this process's locks on it.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
