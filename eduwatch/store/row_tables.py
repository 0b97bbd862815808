"""The tables `facts_SOURCE`, which hold imported rows as text, with one SQL column per column of the files.

Each gradebook brings its own columns. Those that would widen a table beyond `MAX_TABLE_WIDTH` are stored
together, as a JSON object in `OVERFLOW_COLUMN`.
"""

import itertools
import json
import sqlite3
from collections.abc import Collection, Iterable

import numpy as np

from eduwatch.store.columns import DictionaryColumn, StoredRows
from eduwatch.store.database import Store

# The values of the columns `_day` and `_import`, which select one partition's rows.
PartitionKey = tuple[str, int]

MAX_TABLE_WIDTH = 200
OVERFLOW_COLUMN = "_other columns"  # No stored column name contains a space.

_CELLS_PER_STATEMENT = 900
_IN_PARTITION = "_day = ? AND _import = ?"


def prepare_table(store: Store, source: str, time_settings_key: str, names: Collection[str]) -> str:
    """Return the table of `source` for `time_settings_key`, created or altered to hold `names`."""
    sql = "SELECT facts FROM blocks WHERE source = ? AND dating = ? ORDER BY id DESC LIMIT 1"
    if (table := store.fetch_scalar(sql, source, time_settings_key)) is None:
        return _create_table(store, source, names)
    existing_columns = _list_columns(store, table)
    new_columns = [name for name in names if name not in existing_columns]
    if new_columns and OVERFLOW_COLUMN not in existing_columns:
        if len(existing_columns) + len(new_columns) > MAX_TABLE_WIDTH:
            new_columns = [OVERFLOW_COLUMN]
        if len(existing_columns) + len(new_columns) > store.connection.getlimit(sqlite3.SQLITE_LIMIT_COLUMN):
            return _create_table(store, source, names)
        for name in new_columns:
            store.connection.execute(
                f"ALTER TABLE {_quote_identifier(table)} ADD COLUMN {_quote_identifier(name)} TEXT"
            )
    return str(table)


def select_rows(store: Store, table: str, key: PartitionKey, names: Collection[str]) -> StoredRows:
    """Read the columns `names` of the partition `key` of `table`."""
    table_columns = _list_columns(store, table)
    selected = [name for name in (*names, OVERFLOW_COLUMN) if name in table_columns]
    fields = ", ".join(["_row", "_second", *map(_quote_identifier, selected)])
    sql = f"SELECT {fields} FROM {_quote_identifier(table)} WHERE {_IN_PARTITION} ORDER BY _row"
    row_ids, seconds, *cells = zip(*store.fetch_all(sql, *key), strict=True)
    cells_by_name = dict(zip(selected, cells, strict=True))
    if overflow_names := set(names) - table_columns:
        objects = [json.loads(text) for text in cells_by_name[OVERFLOW_COLUMN]]
        cells_by_name |= {name: tuple(row[name] for row in objects) for name in overflow_names}
    columns = {name: DictionaryColumn.from_values(cells_by_name[name]) for name in names}
    return StoredRows(np.array(row_ids, np.int64), np.array(seconds, np.int32), columns)


def delete_rows(store: Store, table: str, key: PartitionKey, row_ids: np.ndarray | None = None) -> None:
    """Delete `row_ids`, by default all rows, from the partition `key` of `table`."""
    sql = f"DELETE FROM {_quote_identifier(table)} WHERE {_IN_PARTITION}"
    if row_ids is None:
        store.connection.execute(sql, key)
    else:
        store.connection.executemany(f"{sql} AND _row = ?", ((*key, row_id) for row_id in row_ids.tolist()))


def insert_rows(store: Store, table: str, key: PartitionKey, stored_rows: StoredRows) -> None:
    """Insert `stored_rows` into the partition `key` of `table`, binding many rows per statement.

    Against `executemany` with one row per statement, this saves 36% of the CPU time of `import`
    (10.1 s against 15.8 s for 1.7 million rows).
    """
    constant_columns = dict(zip(("_day", "_import"), key, strict=True))
    varying_columns = {"_row": stored_rows.row_ids} | (
        {"_second": stored_rows.seconds} if stored_rows.seconds.any() else {}
    )
    for name, column in _fold_overflow(stored_rows, _list_columns(store, table)).items():
        if len(column.dictionary) == 1:
            constant_columns[name] = column.dictionary[0].as_py()
        else:
            varying_columns[name] = column.dictionary.to_numpy(zero_copy_only=False).take(column.codes)
    column_list = ", ".join(map(_quote_identifier, [*constant_columns, *varying_columns]))
    # OR FAIL avoids a statement journal. Any failure rolls back the transaction anyway.
    insert_prefix = f"INSERT OR FAIL INTO {_quote_identifier(table)} ({column_list}) VALUES "
    constant_placeholders = ", ".join(f"?{index + 1}" for index in range(len(constant_columns)))
    row_placeholders = f"({constant_placeholders}{', ?' * len(varying_columns)})"
    inserted_count = 0
    for rows_per_statement in (
        max(_CELLS_PER_STATEMENT // (len(constant_columns) + len(varying_columns)), 1),
        1,
    ):
        statement_count = (len(stored_rows) - inserted_count) // rows_per_statement
        params = np.empty(
            (statement_count, len(constant_columns) + rows_per_statement * len(varying_columns)), object
        )
        params[:, : len(constant_columns)] = np.array([*constant_columns.values()], object)
        for index, cells in enumerate(varying_columns.values(), len(constant_columns)):
            params[:, index :: len(varying_columns)] = cells[
                inserted_count : inserted_count + statement_count * rows_per_statement
            ].reshape(-1, rows_per_statement)
        store.connection.executemany(
            insert_prefix + ", ".join([row_placeholders] * rows_per_statement), params.tolist()
        )
        inserted_count += statement_count * rows_per_statement


def _fold_overflow(stored_rows: StoredRows, table_columns: Collection[str]) -> dict[str, DictionaryColumn]:
    """Return the columns of `stored_rows`, with those not in `table_columns` merged in `OVERFLOW_COLUMN`."""
    columns = dict(stored_rows.columns)
    if names := [name for name in columns if name not in table_columns]:
        rows = zip(*(columns.pop(name).to_arrow().to_pylist() for name in names), strict=True)
        objects = [json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) for row in rows]
        columns[OVERFLOW_COLUMN] = DictionaryColumn.from_values(objects)
    return columns


def _list_columns(store: Store, table: str) -> set[str]:
    cursor = store.connection.execute(f"SELECT * FROM {_quote_identifier(table)} LIMIT 0")
    return {name for name, *_ in cursor.description}


def _create_table(store: Store, source: str, names: Iterable[str]) -> str:
    used_names = {table.casefold() for (table,) in store.fetch_all("SELECT DISTINCT facts FROM blocks")}
    candidates = (f"facts_{source}{f'_{suffix}' if suffix > 1 else ''}" for suffix in itertools.count(1))
    table: str = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
    store.database.table(table).drop(ignore=True)  # Left empty by an unfinished import.
    columns = ["_day TEXT NOT NULL", "_import INTEGER NOT NULL", "_row INTEGER NOT NULL"]
    columns += ["_second INTEGER NOT NULL DEFAULT 0", *(f"{_quote_identifier(name)} TEXT" for name in names)]
    layout = f"({', '.join(columns)}, PRIMARY KEY (_day, _import, _row)) WITHOUT ROWID"
    store.connection.execute(f"CREATE TABLE {_quote_identifier(table)} {layout}")
    return table


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
