"""Hashes of the rows that an audit entry seals.

Rows are sealed in groups: all those that share a value in the table's first column, such as one run's
results. A row about a student is hashed with that student's id and salt. A group's hash covers the
sorted hashes of its rows, so it remains valid when a row has been erased and only its hash is left.
"""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from eduwatch.store.database import Store
from eduwatch.store.tables import TABLES


class HashedTable(NamedTuple):
    """A sealed table's `group` column, and whether each of its rows is about a student."""

    group_column: str
    is_personal: bool


HASHED_TABLES = {
    table: HashedTable(spec.seal_group, is_personal=spec.student_column is not None)
    for table, spec in TABLES.items()
    if spec.seal_group
}
_JOIN_STUDENTS = "LEFT JOIN students AS s ON s.id = t.student"


def iter_row_hashes(
    store: Store, table: str, where: str = "1", *params: object, source: str | None = None
) -> Iterator[tuple[Any, bytes]]:
    """Yield the group and hash of each row of `table` that matches `where`, ordered by group.

    `source` names another table with the same columns, to read instead.
    """
    group, personal = HASHED_TABLES[table]
    salt, join_clause = ("s.salt || s.student", _JOIN_STUDENTS) if personal else ("''", "")
    sql = f"SELECT {salt}, t.* FROM {source or table} AS t {join_clause} WHERE {where} ORDER BY t.{group}"
    for row in store.connection.execute(sql, params):
        # Trailing NULLs do not count, so a table can gain columns without breaking its seals.
        while row[-1] is None:
            row = row[:-1]
        yield row[1], blake2b(b"%a" % (row,), digest_size=16).digest()


def combine_hashes(hashes: Iterable[bytes]) -> str:
    """Return the order-independent hash of `hashes`."""
    return blake2b(b"".join(sorted(hashes)), digest_size=16).hexdigest()


def compute_group_hash(store: Store, table: str, group: int | str) -> str:
    """Return the combined hash of the rows of `group` in `table`."""
    return combine_hashes(
        row_hash
        for _, row_hash in iter_row_hashes(store, table, f"t.{HASHED_TABLES[table].group_column} = ?", group)
    )
