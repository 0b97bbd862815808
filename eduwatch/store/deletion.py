"""Delete sealed rows for erasure and pruning, leaving tombstones so that verification passes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date

from eduwatch.errors import Problem
from eduwatch.store import audit_log
from eduwatch.store.database import Store
from eduwatch.store.row_hashes import HASHED_TABLES, iter_row_hashes
from eduwatch.store.tables import TABLES

_TOMBSTONE_COLUMNS = ("entry", "of_table", "of_group", "hash")


def delete_student_records(
    store: Store, student_key: int | None, detail: Mapping[str, object]
) -> Counter[str]:
    """Delete the rows and salt of `student_key`, and log that with `detail`. Return counts by table."""
    entry_id, deleted_counts = audit_log.get_next_entry_id(store), Counter[str]()
    for table, spec in TABLES.items():
        if not spec.student_column:
            continue
        where = f"t.{spec.student_column} = ?"
        if spec.parent_table:
            first_column = store.fetch_scalar("SELECT name FROM pragma_table_info(?)", table)
            where += f" AND t.{first_column} IN (SELECT id FROM {spec.parent_table})"
        if spec.seal_group:
            tombstones = [
                (entry_id, table, *row) for row in iter_row_hashes(store, table, where, student_key)
            ]
            store.insert_many("tombstones", _TOMBSTONE_COLUMNS, tombstones)
            deleted_counts[table] = len(tombstones)
        store.connection.execute(f"DELETE FROM {table} AS t WHERE {where}", [student_key])
    audit_log.append_entry(
        store,
        "erasure",
        {**detail, "record": deleted_counts},
        student=student_key,
        seals={"tombstones": entry_id},
    )
    return deleted_counts


def prune_table(store: Store, table: str, cutoff_date: date) -> None:
    """Delete the rows of `table` (`features` or `results`) from cycles before `cutoff_date`.

    Each group is deleted in its own transaction.
    """
    column = HASHED_TABLES[table].group_column
    expired_groups = store.fetch_all(
        f"SELECT p.id FROM {TABLES[table].parent_table} AS p JOIN cycles ON cycles.id = p.cycle"
        f" WHERE as_of < ? AND EXISTS (SELECT 1 FROM {table} WHERE {column} = p.id)",
        str(cutoff_date),
    )
    for (group,) in expired_groups:
        with store.write_transaction():
            entry_id = audit_log.get_next_entry_id(store)
            row_count = store.connection.execute(f"DELETE FROM {table} WHERE {column} = ?", [group]).rowcount
            store.insert_many("tombstones", _TOMBSTONE_COLUMNS, [(entry_id, table, group, None)])
            audit_log.append_entry(
                store,
                "prune",
                {"table": table, column: group, "rows": row_count},
                seals={"tombstones": entry_id},
            )


def get_tombstones(store: Store) -> dict[tuple[str, int], list[bytes | None]]:
    """Return the hashes of deleted rows by table and group. None marks a pruned group."""
    tombstones = defaultdict(list)
    for table, group, row_hash in store.connection.execute("SELECT of_table, of_group, hash FROM tombstones"):
        tombstones[table, group].append(row_hash)
    return tombstones


def scrub_free_space(store: Store) -> None:
    """Remove deleted data from unused page space and from the write-ahead log."""
    store.connection.execute("VACUUM")
    if store.fetch_scalar("PRAGMA wal_checkpoint(TRUNCATE)"):
        raise Problem(
            "Another program is reading eduwatch.db, so old pages remain; close it and erase again."
        )
