"""A copy of the tables `erasure_key` and `erased` beside the store, so that erasures outlive a restore."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from eduwatch.errors import Problem
from eduwatch.store.database import BUSY_TIMEOUT_SECONDS, Store

LEDGER_FILE = "eduwatch.erasures"
_COLUMN_BY_TABLE = {"erasure_key": "key", "erased": "hash"}


def is_synchronized(store: Store, workspace_directory: Path) -> bool:
    """Return whether `store` and the ledger in `workspace_directory` record the same erasures."""
    stored = _read_values(store.connection, "erased")
    if not (workspace_directory / LEDGER_FILE).exists():
        return not stored
    with _open_ledger(workspace_directory) as ledger:
        return stored == _read_values(ledger, "erased")


def synchronize_ledger(store: Store, workspace_directory: Path) -> bool:
    """Merge `store` and the ledger in both directions. Return whether `store` lacked an erasure.

    Call it within a write transaction on `store`. If that rolls back, the next command repeats the erasure.
    """
    stored_hashes = _read_values(store.connection, "erased")
    with _open_ledger(workspace_directory) as ledger:
        for table in _COLUMN_BY_TABLE:
            stored, recorded = _read_values(store.connection, table), _read_values(ledger, table)
            for connection, missing in ((store.connection, recorded - stored), (ledger, stored - recorded)):
                connection.executemany(f"INSERT INTO {table} VALUES (?)", zip(missing))
        return _read_values(ledger, "erased") != stored_hashes


def _read_values(connection: sqlite3.Connection, table: str) -> set[bytes]:
    return {value for (value,) in connection.execute(f"SELECT {_COLUMN_BY_TABLE[table]} FROM {table}")}


@contextmanager
def _open_ledger(workspace_directory: Path) -> Iterator[sqlite3.Connection]:
    path = workspace_directory / LEDGER_FILE
    if not path.exists():
        path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as ledger, ledger:
            for table, column in _COLUMN_BY_TABLE.items():
                ledger.execute(f"CREATE TABLE IF NOT EXISTS {table} ({column} BLOB NOT NULL)")
            yield ledger
    except sqlite3.DatabaseError as error:
        raise Problem(
            f"{path} cannot be read or written ({error}); check its owner. If it is damaged, move it aside"
            " and repeat any `student erase` made since the backup that eduwatch.db was last restored from."
        ) from None
