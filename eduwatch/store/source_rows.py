"""Source rows partitioned by date and import, and their columnar cache. `row_tables` stores the rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np

from eduwatch.errors import Problem
from eduwatch.store import row_tables
from eduwatch.store.column_codec import pack_column, pack_numbers, unpack_column, unpack_numbers
from eduwatch.store.columns import StoredRows
from eduwatch.store.database import Store
from eduwatch.store.temporary_copy import TemporaryCopy

# The day ordinal of undated rows, which sorts before every date.
NO_DAY = 0

_CELLS_PER_TRANSACTION = 100_000
_PARTITION_COLUMNS = ("dating", "day", "import", "facts", "rows", "first_row", "last_row", "restates")


class Partition(NamedTuple):
    """A row of `blocks`: the rows that one import added for one date. The schema documents each field."""

    id: int
    time_settings_key: str
    day_ordinal: int
    import_id: int
    table_name: str
    row_count: int
    first_row: int
    last_row: int
    restates: bool

    @property
    def sql_key(self) -> row_tables.PartitionKey:
        """The values of the columns `_day` and `_import` in this partition's rows."""
        return (str(date.fromordinal(self.day_ordinal)) if self.day_ordinal else "", self.import_id)


class NewPartition(NamedTuple):
    """The rows of a partition that is not yet written."""

    day_ordinal: int
    rows: StoredRows
    restates: bool


def list_partitions(store: Store, source: str) -> list[Partition]:
    """Return the partitions of the finished imports of `source`, by date and then by import."""
    return _select_partitions(store, "source = ? AND ready", source)


def list_import_partitions(store: Store, import_id: int) -> list[Partition]:
    """Return the partitions of the finished import `import_id`."""
    return _select_partitions(store, "import = ? AND ready", import_id)


def read_partition(store: Store, partition: Partition, names: Collection[str]) -> StoredRows:
    """Read the columns `names` of `partition`, from the cache if possible."""
    if isinstance(store, TemporaryCopy) and partition.id <= store.last_shared_partition:
        return _read_shared_partition(store.original, partition, names)
    required_columns = ["_row", "_second", *names]
    placeholders = ", ".join("?" * len(required_columns))
    sql = f"SELECT name, data FROM block_cache WHERE block = ? AND name IN ({placeholders})"
    cached = dict(map(tuple, store.fetch_all(sql, partition.id, *required_columns)))
    if len(cached) < len(required_columns):
        return _read_uncached(store, partition, names)
    row_ids = (
        unpack_numbers(cached["_row"])
        if cached["_row"]
        else np.arange(partition.row_count) + partition.first_row
    )
    seconds = (
        unpack_numbers(cached["_second"]) if cached["_second"] else np.zeros(partition.row_count, np.int32)
    )
    return StoredRows(
        row_ids, seconds.astype(np.int32, copy=False), {name: unpack_column(cached[name]) for name in names}
    )


def write_partitions(
    store: Store, source: str, time_settings_key: str, import_id: int, partitions: Iterable[NewPartition]
) -> None:
    """Write `partitions` in short transactions. They are invisible until `publish_partitions`."""
    chunks = _write_chunks(store, source, time_settings_key, import_id, partitions)
    cell_count = _CELLS_PER_TRANSACTION
    while cell_count >= _CELLS_PER_TRANSACTION:
        cell_count = 0
        with store.write_transaction():
            for chunk_cell_count in chunks:
                if (cell_count := cell_count + chunk_cell_count) >= _CELLS_PER_TRANSACTION:
                    break


def publish_partitions(store: Store) -> None:
    """Make all written partitions visible to readers."""
    store.connection.execute("UPDATE blocks SET ready = 1 WHERE NOT ready")


def discard_unfinished(store: Store) -> None:
    """Delete the partitions that were never published."""
    for partition in _select_partitions(store, "NOT ready"):
        delete_partition(store, partition)


def delete_partition(store: Store, partition: Partition) -> None:
    """Delete `partition` with its rows and cache."""
    with store.write_transaction():
        row_tables.delete_rows(store, partition.table_name, partition.sql_key)
        store.connection.execute("DELETE FROM block_cache WHERE block = ?", (partition.id,))
        store.connection.execute("DELETE FROM blocks WHERE id = ?", (partition.id,))


def delete_rows(store: Store, partition: Partition, names: Collection[str], row_ids: np.ndarray) -> None:
    """Delete `row_ids` from `partition`, whose columns are `names`, and from its cache."""
    stored_rows = read_partition(store, partition, names)
    is_deleted = np.isin(stored_rows.row_ids, row_ids)
    if is_deleted.all():
        delete_partition(store, partition)
        return
    with store.write_transaction():
        row_tables.delete_rows(
            store, partition.table_name, partition.sql_key, stored_rows.row_ids[is_deleted]
        )
        remaining_rows = stored_rows[~is_deleted].compact()
        sql = "UPDATE blocks SET rows = ?, first_row = ?, last_row = ? WHERE id = ?"
        store.connection.execute(sql, (*_get_row_extent(remaining_rows), partition.id))
        _write_cache(store, partition.id, remaining_rows)


def replace_cells(
    store: Store,
    partition: Partition,
    names: Collection[str],
    name: str,
    replacements: Mapping[str, str | None],
) -> int:
    """Apply `replacements` to the column `name` of `partition` and to its cache.

    `names` are all of its columns. Return the count of changed cells.
    """
    stored_rows = read_partition(store, partition, names)
    column = stored_rows.columns[name]
    stored_rows = replace(
        stored_rows, columns={**stored_rows.columns, name: column.replace_texts(replacements)}
    )
    changed = stored_rows[column.find_indices(list(replacements)) >= 0]
    with store.write_transaction():
        row_tables.delete_rows(store, partition.table_name, partition.sql_key, changed.row_ids)
        row_tables.insert_rows(store, partition.table_name, partition.sql_key, changed)
        _write_cache(store, partition.id, stored_rows.compact())
    return len(changed)


def list_uncached_partitions(store: Store, source: str) -> list[Partition]:
    """Return the published partitions of `source` that `store` holds and has not cached."""
    last_shared_id = store.last_shared_partition if isinstance(store, TemporaryCopy) else 0
    where = (
        "source = ? AND id > ? AND ready AND NOT EXISTS (SELECT 1 FROM block_cache WHERE block = blocks.id)"
    )
    return _select_partitions(store, where, source, last_shared_id)


def cache_partition(store: Store, partition: Partition, names: Collection[str]) -> None:
    """Rebuild the cache of the columns `names` of `partition`."""
    with store.write_transaction():
        _write_cache(store, partition.id, _read_uncached(store, partition, names))


def _select_partitions(store: Store, where: str, *params: object) -> list[Partition]:
    fields = ", ".join(["id", *_PARTITION_COLUMNS])
    rows = store.fetch_all(f"SELECT {fields} FROM blocks WHERE {where} ORDER BY dating, day, import", *params)
    return [
        Partition(
            partition_id, time_settings_key, date.fromisoformat(day).toordinal() if day else NO_DAY, *rest
        )
        for partition_id, time_settings_key, day, *rest in rows
    ]


def _read_shared_partition(original: Store, partition: Partition, names: Collection[str]) -> StoredRows:
    """Read `partition` for a temporary copy of `original`, in which it may have changed since."""
    with original.read_transaction():
        if _select_partitions(original, "id = ?", partition.id) != [partition]:
            raise Problem("Stored rows were erased or pruned while this command ran; run it again.")
        return read_partition(original, partition, names)


def _read_uncached(store: Store, partition: Partition, names: Collection[str]) -> StoredRows:
    return row_tables.select_rows(store, partition.table_name, partition.sql_key, names)


def _write_chunks(
    store: Store, source: str, time_settings_key: str, import_id: int, partitions: Iterable[NewPartition]
) -> Iterator[int]:
    """Write `partitions`, yielding a cell count wherever the transaction may be committed."""
    table = ""
    for day_ordinal, stored_rows, restates in partitions:
        table = table or row_tables.prepare_table(store, source, time_settings_key, stored_rows.columns)
        partition = Partition(
            0, time_settings_key, day_ordinal, import_id, table, *_get_row_extent(stored_rows), restates
        )
        values = (
            source,
            time_settings_key,
            *partition.sql_key,
            table,
            *_get_row_extent(stored_rows),
            restates,
            False,
        )
        columns = ("source", *_PARTITION_COLUMNS, "ready")
        _write_cache(store, store.insert_prepared("blocks", columns, [values]), stored_rows)
        chunk_size = max(_CELLS_PER_TRANSACTION // (len(stored_rows.columns) + 1), 1)
        for offset in range(0, len(stored_rows), chunk_size):
            chunk = (
                stored_rows
                if len(stored_rows) <= chunk_size
                else stored_rows[offset : offset + chunk_size].compact()
            )
            row_tables.insert_rows(store, table, partition.sql_key, chunk)
            yield len(chunk) * (len(stored_rows.columns) + 1)


def _write_cache(store: Store, partition_id: int, stored_rows: StoredRows) -> None:
    """Cache `stored_rows`. Consecutive row ids and all-midnight times are stored as empty blobs."""
    packed = {name: pack_column(column) for name, column in stored_rows.columns.items()}
    packed["_row"] = (
        b""
        if stored_rows.row_ids[-1] - stored_rows.row_ids[0] == len(stored_rows) - 1
        else pack_numbers(stored_rows.row_ids)
    )
    packed["_second"] = pack_numbers(stored_rows.seconds) if stored_rows.seconds.any() else b""
    cache_rows = ((partition_id, name, data) for name, data in packed.items())
    store.insert_prepared("block_cache", ("block", "name", "data"), cache_rows, replace=True)


def _get_row_extent(stored_rows: StoredRows) -> tuple[int, int, int]:
    return len(stored_rows), int(stored_rows.row_ids[0]), int(stored_rows.row_ids[-1])
