"""Validate what a connector yields, and collect it as tables of text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.api.connectors import Connector, Cursor, Deletion, Notice, ReadRequest, Rows, Snapshot, Update
from eduwatch.config.connectors import CONNECTOR_TABLES
from eduwatch.errors import Problem, format_suggestion
from eduwatch.readers.normalization import normalize_blocks
from eduwatch.readers.raw_table import RawBlock, format_cell
from eduwatch.readers.table import FileParseState
from eduwatch.source_data.identifiers import join_columns, to_storage_name
from eduwatch.store.columns import DictionaryColumn

# The kind `coursework` reads a deadline at 00:00:00 as the end of that day, so an exact one is moved by this.
_MIDNIGHT_OFFSET = timedelta(seconds=1)


@dataclass(frozen=True)
class TableChanges:
    """One read's changes to a table: `rows` are added, and stored rows matching `withdrawn_keys` removed.

    If `is_snapshot`, all stored rows are removed. Every cell is text.
    """

    rows: pd.DataFrame
    is_snapshot: bool = False
    withdrawn_keys: Sequence[pd.DataFrame] = field(default_factory=list)

    def get_withdrawn_mask(self, columns: Mapping[str, DictionaryColumn], row_count: int) -> np.ndarray:
        """Return which of `row_count` stored rows are removed. `columns` has their key columns."""
        mask = np.full(row_count, self.is_snapshot)
        for keys in self.withdrawn_keys:
            key_columns = [DictionaryColumn.from_values(cells) for _, cells in keys.items()]
            stored_columns = [columns[to_storage_name(name)] for name in keys.columns]
            # Comparing one column at a time is cheap, and leaves few rows whose whole key must be built.
            is_candidate = np.ones(row_count, bool)
            for stored, key in zip(stored_columns, key_columns, strict=True):
                is_candidate &= np.asarray(pc.is_in(stored.dictionary, key.dictionary))[stored.codes]
            if len(key_columns) > 1:
                candidates = join_columns([each[is_candidate] for each in stored_columns], "\0", "replace")
                joined_keys = join_columns(key_columns, "\0", "replace").dictionary
                is_candidate[is_candidate.copy()] = candidates.find_indices(joined_keys) >= 0
            mask |= is_candidate
        return mask

    def apply_to(self, stored_rows: pd.DataFrame | None) -> pd.DataFrame:
        """Return the table that results from these changes to `stored_rows`."""
        if stored_rows is None or self.is_snapshot:
            return self.rows
        key_names = list({name for keys in self.withdrawn_keys for name in keys.columns})
        columns = {
            to_storage_name(str(name)): DictionaryColumn.from_values(cells)
            for name, cells in stored_rows.reindex(columns=key_names).astype("str").items()
        }
        retained_rows = stored_rows[~self.get_withdrawn_mask(columns, len(stored_rows))]
        return _concat_frames([retained_rows, self.rows])


class ReadResult(NamedTuple):
    """The changes of one read by table name, its last cursor, and the messages of its notices."""

    tables: dict[str, TableChanges]
    cursor: Any
    warnings: list[str]


def collect_changes(connector: Connector, request: ReadRequest) -> ReadResult:
    """Call `connector.read(request)`. Raise `Problem` if it yields anything invalid."""
    cursor, warnings = None, []
    changes_by_table: dict[str, list[TableChanges]] = {}
    for change in connector.read(request):
        if isinstance(change, Cursor):
            cursor = _validate_cursor(change.value)
        elif isinstance(change, Notice):
            warnings.append(str(change.message))
        elif not isinstance(change, Snapshot | Update | Deletion):
            raise Problem(
                f"read yielded a {type(change).__name__}; yield a Snapshot, Update, Deletion or Cursor."
            )
        elif change.table not in CONNECTOR_TABLES:
            hint = format_suggestion(str(change.table), CONNECTOR_TABLES)
            raise Problem(f"read yielded the unknown table '{change.table}'; {hint}")
        else:
            changes_by_table.setdefault(change.table, []).append(_convert_change(change, request.timezone))
    tables = {
        table: TableChanges(
            _concat_frames([create_empty_table(table), *(change.rows for change in changes)]),
            request.cursor is None or any(change.is_snapshot for change in changes),
            _merge_keys(keys for change in changes for keys in change.withdrawn_keys),
        )
        for table, changes in changes_by_table.items()
    }
    return ReadResult(tables, cursor, warnings)


def create_empty_table(table: str) -> pd.DataFrame:
    """Return a frame with the columns of the connector table `table`, and no rows."""
    return pd.DataFrame(columns=list(CONNECTOR_TABLES[table].column_by_key.values()), dtype="str")


def _validate_cursor(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise Problem("The cursor is not JSON; use text, numbers, lists and dicts.") from None


def _convert_change(change: Snapshot | Update | Deletion, timezone: str) -> TableChanges:
    table = change.table
    rows = _format_rows(change.keys if isinstance(change, Deletion) else change.rows, table, timezone)
    if rows.empty:
        return TableChanges(create_empty_table(table), isinstance(change, Snapshot))
    if isinstance(change, Deletion):
        return TableChanges(create_empty_table(table), withdrawn_keys=[rows])
    key = [] if isinstance(change, Snapshot) else [change.key] if isinstance(change.key, str) else change.key
    for column in (*CONNECTOR_TABLES[table].required_columns, *key):
        if column not in rows:
            raise Problem(f"The table '{table}' has no column '{column}'; yield it in every row.")
    if table == "activity":
        rows["count"] = rows["count"].fillna("1") if "count" in rows else "1"
    return TableChanges(rows, isinstance(change, Snapshot), [rows[list(key)]] if key else [])


def _merge_keys(frames: Iterable[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return one frame of distinct keys for each set of columns among `frames`."""
    frames_by_columns: dict[frozenset[str], list[pd.DataFrame]] = {}
    for frame in frames:
        frames_by_columns.setdefault(frozenset(frame.columns), []).append(frame)
    return [_concat_frames(group).drop_duplicates() for group in frames_by_columns.values()]


def _concat_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    tables = [pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata() for frame in frames]
    combined: pd.DataFrame = pa.concat_tables(tables, promote_options="default").to_pandas()
    return combined


def _format_rows(rows: Rows, table: str, timezone: str) -> pd.DataFrame:
    """Return `rows` of `table` as the text that a CSV export would have, with times in `timezone`."""
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows), dtype=object)
    if frame.empty:
        return frame
    names = dict(enumerate(map(str, frame.columns)))
    if len(set(map(to_storage_name, names.values()))) < len(names):
        raise Problem(f"The table '{table}' has two columns of the same name; rename one.")
    columns = [_format_column(cells, ZoneInfo(timezone), name == "due") for name, cells in frame.items()]
    block = RawBlock(columns, np.arange(1, len(frame) + 1))
    return next(normalize_blocks([block], names, f"The table '{table}'", FileParseState())).frame


def _format_column(cells: pd.Series, zone: ZoneInfo, is_deadline: bool) -> pa.Array:
    if isinstance(cells.dtype, pd.StringDtype):
        return pa.table({"cells": cells})["cells"].cast(pa.large_string()).combine_chunks()
    codes, values = pd.factorize(cells)
    if isinstance(values, pd.DatetimeIndex):
        if values.tz:
            values = values.tz_convert(zone).tz_localize(None)
            if is_deadline:
                values = values.where(values != values.normalize(), values + _MIDNIGHT_OFFSET)
        texts = pa.array(values.as_unit("s")).cast(pa.large_string())
        texts = pc.replace_substring(texts, " 00:00:00", "")
    elif pd.api.types.infer_dtype(objects := np.asarray(values, object)) == "string":
        texts = pa.array(objects, pa.large_string())
    else:
        texts = pa.array([_format_value(value, zone, is_deadline) for value in values.tolist()], "large_utf8")
    return texts.take(pa.array(codes, mask=codes < 0))


def _format_value(value: object, zone: ZoneInfo, is_deadline: bool) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        local_time = value.astimezone(zone).replace(tzinfo=None)
        value = local_time + _MIDNIGHT_OFFSET if is_deadline and local_time.time() == time.min else local_time
    return format_cell(value)
