"""Read an input file into memory and validate it against the settings before any row is stored."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain

import numpy as np
import pandas as pd

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.sources import SourceSettings
from eduwatch.errors import Problem, build_not_found_error
from eduwatch.readers.table import TextTable
from eduwatch.source_data import column_formats
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.required_columns import RequiredColumns
from eduwatch.source_data.rows import ColumnParser, SourceRows, split_timestamps
from eduwatch.source_data.unpivot import UNPIVOT_COLUMNS, find_item_columns
from eduwatch.store.columns import DictionaryColumn, Selection
from eduwatch.store.imports import ColumnFormat


@dataclass(frozen=True)
class ImportBatch:
    """The rows of one file or query. `first_chunk` and `line_numbers` locate cells in error messages."""

    rows: SourceRows
    column_formats: Mapping[str, ColumnFormat]
    placeholders: Mapping[str, str]
    first_chunk: TextTable
    line_numbers: np.ndarray

    def __getitem__(self, selection: Selection) -> "ImportBatch":
        return replace(self, rows=self.rows[selection], line_numbers=self.line_numbers[selection])

    def has_columns(self, columns: Iterable[str]) -> bool:
        """Return whether the batch has all of `columns`."""
        return all(to_storage_name(column) in self.column_formats for column in columns)

    def compute_checksum(self) -> str:
        """Return the SHA-256 checksum of the column formats and cells."""
        # Stored checksums identify undone query results, so this serialization must never change.
        template = "{!r}: Heading(header={!r}, kind={!r}, decimal={!r}, day_first={!r})"
        formats = ", ".join(template.format(name, *fields) for name, fields in self.column_formats.items())
        hasher = sha256(f"{{{formats}}}".encode())
        for column in self.rows.columns.values():
            hasher.update(repr(column.dictionary.to_pylist()).encode())
            hasher.update(column.codes.tobytes())
        return hasher.hexdigest()

    def get_distinct_cells(self, name: str, selection: Selection = slice(None)) -> TextTable:
        """Return the distinct texts of the column `name`, each with its first line number in `selection`."""
        column = self.rows.columns[name]
        line_numbers = np.zeros(len(column.dictionary), np.int64)
        line_numbers[column.codes[selection][::-1]] = self.line_numbers[selection][::-1]
        frame = pd.DataFrame(
            {self.column_formats[name].header: column.get_distinct_values().where(line_numbers > 0)}
        )
        return replace(self.first_chunk, frame=frame, line_numbers=line_numbers)


def build_batch(
    chunks: Iterator[TextTable], source: SourceSettings, placeholders: Mapping[str, str]
) -> ImportBatch:
    """Concatenate `chunks` of `source`, detect column formats, and add `placeholders` as constant columns."""
    first_chunk = next(chunks)
    parts: dict[str, list[DictionaryColumn]] = {header: [] for header in first_chunk.frame.columns}
    line_numbers = []
    for chunk in chain([first_chunk], chunks):
        line_numbers.append(chunk.line_numbers.astype(np.uint32))
        for header, column_parts in parts.items():
            column_parts.append(DictionaryColumn.from_values(chunk.frame[header]))
    columns, formats = {}, {}
    for header in list(parts):
        columns[to_storage_name(header)] = column = DictionaryColumn.concat(parts.pop(header))
        formats[to_storage_name(header)] = column_formats.detect_column_format(
            header, column, source, first_chunk
        )._replace(max_points=first_chunk.parse_state.max_points.get(header))
    row_count = sum(map(len, line_numbers))
    for header, text in placeholders.items():
        if to_storage_name(header) not in columns:
            columns[to_storage_name(header)], formats[to_storage_name(header)] = (
                DictionaryColumn.from_constant(text, row_count),
                ColumnFormat(header),
            )
    zeros = np.zeros(row_count, np.int32)
    return ImportBatch(
        SourceRows(zeros, zeros, zeros, columns),
        formats,
        placeholders,
        first_chunk,
        np.concatenate(line_numbers),
    )


def validate_batch(
    batch: ImportBatch, view: SourceView, required_columns: RequiredColumns, optional_columns: Collection[str]
) -> ImportBatch:
    """Check `batch` against `required_columns` and the source's `view`; return it with timestamps.

    Raise `Problem` for an invalid cell, or for a missing column unless it is a value column in
    `optional_columns`.
    """
    source = view.source
    unpivot_columns = UNPIVOT_COLUMNS if source.unpivot else ()
    for column in [
        *required_columns.key_columns,
        *(
            column
            for column, _ in required_columns.value_columns
            if to_storage_name(column) not in optional_columns
        ),
    ]:
        if (
            to_storage_name(column) not in batch.column_formats
            and to_storage_name(column) not in unpivot_columns
        ):
            headers = [
                *(column_format.header for column_format in batch.column_formats.values()),
                *(name for name in unpivot_columns if not name.startswith("_")),
            ]
            raise build_not_found_error(f"{batch.first_chunk.file} has no column '{column}'", column, headers)
    has_identifier = ~view.identity.extract_identifiers(batch.rows.columns).is_null()
    if len(has_identifier) and not has_identifier.any():
        setting = "`student_pattern`" if source.student_pattern else "`student`"
        raise Problem(f"No row of {batch.first_chunk.file} names a student; check {setting} in the settings.")
    kinds = column_formats.merge_column_kinds(view.column_kinds, batch.column_formats)
    numeric_columns = column_formats.find_numeric_columns(kinds) | ({"value"} if source.unpivot else set())
    parser = ColumnParser(view.name, source, view.timezone, numeric_columns)
    for name, use in dict.fromkeys(_iter_column_uses(batch, source, required_columns.value_columns)):
        column_format = batch.column_formats[name]
        use = parser.resolve_use(
            "value" if use == "any" and name in _get_item_columns(batch, source) else name, use
        )
        if use == "number" and not column_formats.is_plain_numeric(batch.rows.columns[name].dictionary):
            batch.get_distinct_cells(name, has_identifier).read_numbers(
                column_format.header, source.values, column_format.decimal
            )
        elif use == "time" and name != to_storage_name(source.time or ""):
            batch.get_distinct_cells(name, has_identifier).read_times(
                column_format.header, parser.timezone, source.time_format
            )
    return _add_timestamps(batch, source.time, view, has_identifier) if source.time else batch


def _add_timestamps(
    batch: ImportBatch, time_column: str, view: SourceView, has_identifier: np.ndarray
) -> ImportBatch:
    times = batch.get_distinct_cells(to_storage_name(time_column), has_identifier).read_times(
        time_column, view.timezone, view.source.time_format
    )
    if has_identifier.any() and times.isna().all():
        raise Problem(
            f"{batch.first_chunk.file} has nothing in the column '{time_column}'; "
            "check `time` in the settings."
        )
    codes = batch.rows.columns[to_storage_name(time_column)].codes
    day_ordinals, seconds = split_timestamps(times.to_numpy())
    return replace(batch, rows=replace(batch.rows, day_ordinals=day_ordinals[codes], seconds=seconds[codes]))


def _get_item_columns(batch: ImportBatch, source: SourceSettings) -> Collection[str]:
    return find_item_columns(batch.column_formats, source, batch.placeholders) if source.unpivot else ()


def _iter_column_uses(
    batch: ImportBatch, source: SourceSettings, value_columns: Iterable[tuple[str, ColumnUse]]
) -> Iterator[tuple[str, ColumnUse]]:
    """Yield the stored name and use of `value_columns` in `batch`, expanding `value` to each item."""
    items = _get_item_columns(batch, source)
    if source.unpivot and not items:
        raise Problem(
            f"No column of {batch.first_chunk.file} matches `unpivot` = {source.unpivot!r}; "
            "correct that pattern in the settings."
        )
    for column, use in value_columns:
        if items and to_storage_name(column) == "value":
            yield from ((item, use) for item in items)
        elif to_storage_name(column) in batch.column_formats and not (
            items and to_storage_name(column) in UNPIVOT_COLUMNS
        ):
            yield to_storage_name(column), use
