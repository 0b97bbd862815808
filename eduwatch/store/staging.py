"""Stage and hash a large group of sealed rows, so that only copying them needs the write lock."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from eduwatch.store.database import Store
from eduwatch.store.row_hashes import combine_hashes, iter_row_hashes

_STAGING_TABLE = "temp.staged_rows"


class StagedRows(NamedTuple):
    """Rows for `table` that wait in a temporary table of `store`. `checksum` is their group hash."""

    store: Store
    table: str
    checksum: str

    def copy_to_table(self) -> None:
        """Insert the rows into `table`. Call it in the transaction that seals them."""
        self.store.connection.execute(f"INSERT INTO {self.table} SELECT * FROM {_STAGING_TABLE}")


@contextmanager
def stage_rows(
    store: Store, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> Iterator[StagedRows]:
    """Hold `rows` of `columns`, which are one group of the sealed `table`, in a temporary table."""
    # The copy has the same column affinities, so its rows hash as they will in `table`.
    store.connection.execute(f"CREATE TABLE {_STAGING_TABLE} AS SELECT * FROM {table} WHERE 0")
    try:
        with store.read_transaction():
            store.insert_prepared(_STAGING_TABLE, columns, rows)
        checksum = combine_hashes(
            row_hash for _, row_hash in iter_row_hashes(store, table, source=_STAGING_TABLE)
        )
        yield StagedRows(store, table, checksum)
    finally:
        store.connection.execute(f"DROP TABLE IF EXISTS {_STAGING_TABLE}")
