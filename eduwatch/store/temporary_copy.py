"""Copy a store without its bulk tables, for a dry run, `check` or a backtest."""

import sqlite3
from contextlib import closing
from pathlib import Path

from eduwatch.store.database import Store
from eduwatch.store.tables import TABLES

# A cycle never reads the tables that have a row per student and night: those with a `parent_table`.
_OMITTED_TABLES = {"block_cache", *(name for name, spec in TABLES.items() if spec.parent_table)}
_ROW_TABLE_PREFIX = "facts_"


class TemporaryCopy(Store):
    """A writable copy of `original`. It has no file name, so it is deleted even after a crash.

    It lacks the feature snapshots and results of earlier runs. Partitions up to `last_shared_partition` are
    not copied either: `source_rows` reads them from `original`, which must stay open.
    """

    def __init__(self, original: Store) -> None:
        assert original.path
        super().__init__(_copy_small_tables(original.path), original.actor)
        self.original = original
        self.last_shared_partition: int = self.fetch_scalar("SELECT max(id) FROM blocks WHERE ready") or 0


def create_temporary_copy(store: Store) -> "closing[TemporaryCopy]":
    """Return a context manager for a `TemporaryCopy` of `store`."""
    return closing(TemporaryCopy(store))


def _copy_small_tables(path: Path) -> sqlite3.Connection:
    copy = sqlite3.connect("", isolation_level=None)
    copy.execute("ATTACH ? AS original", [str(path)])
    copy.execute("BEGIN")  # Deferred: the original is read in one snapshot, and its writers are not blocked.
    with copy:
        schema = copy.execute(
            "SELECT type, name, sql FROM original.sqlite_schema"
            " WHERE name NOT GLOB 'sqlite_*' ORDER BY type != 'table'"
        ).fetchall()
        for object_type, name, sql in schema:
            copy.execute(sql)
            if (
                object_type == "table"
                and name not in _OMITTED_TABLES
                and not name.startswith(_ROW_TABLE_PREFIX)
            ):
                _copy_rows(copy, name)
        copy.execute("DELETE FROM main.sqlite_sequence")
        _copy_rows(copy, "sqlite_sequence")
    copy.execute("DETACH original")
    return copy


def _copy_rows(copy: sqlite3.Connection, table: str) -> None:
    quoted = '"' + table.replace('"', '""') + '"'
    copy.execute(f"INSERT INTO main.{quoted} SELECT * FROM original.{quoted}")
