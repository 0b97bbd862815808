"""The cached counts of each source's rows and students."""

from collections.abc import Mapping
from typing import NamedTuple

from eduwatch.store.database import Store


class RowCounts(NamedTuple):
    """The number of rows, and of distinct ids among them."""

    row_count: int
    student_count: int


def get_counts(store: Store, source: str) -> dict[str, RowCounts]:
    """Return the cached counts of `source` by version."""
    rows = store.fetch_all("SELECT * FROM source_counts WHERE source = ?", source)
    return {version: RowCounts(*counts) for _, version, *counts in rows}


def replace_counts(store: Store, source: str, counts: Mapping[str, RowCounts]) -> None:
    """Make `counts`, by version, the cache of `source`."""
    rows = [(source, version, *each) for version, each in counts.items()]
    with store.write_transaction():
        store.connection.execute("DELETE FROM source_counts WHERE source = ?", [source])
        store.insert_prepared("source_counts", ["source", "version", *RowCounts._fields], rows)
