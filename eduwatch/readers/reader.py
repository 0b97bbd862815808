"""Read an unedited text file or workbook as a table of text."""

import codecs
import stat
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from eduwatch.errors import Problem
from eduwatch.formatting import normalize_name
from eduwatch.readers import limits
from eduwatch.readers.annotation_rows import has_units_row
from eduwatch.readers.delimited import DelimitedReader, open_text
from eduwatch.readers.fingerprint import check_unchanged, get_fingerprint
from eduwatch.readers.header import name_columns
from eduwatch.readers.normalization import normalize_blocks
from eduwatch.readers.raw_table import RawTable
from eduwatch.readers.table import FileParseState, TextTable
from eduwatch.readers.workbook import is_workbook, read_sheet

__all__ = ["TextTable", "check_readable", "read_chunks", "read_table"]

# First cells of the non-student rows that exports add below the header and at the end.
_SUBHEADER_LABELS = {"pointspossible"}
_FOOTER_LABELS = {
    "total",
    "totals",
    "grandtotal",
    "average",
    "overallaverage",
    "合计",
    "总计",
    "平均",
    "平均分",
}


def read_table(
    path: Path | str,
    *,
    expected_columns: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> TextTable:
    """Read all of `path` as one table. The parameters are those of `read_chunks`."""
    chunks = list(read_chunks(path, expected_columns=expected_columns, sheet=sheet, encoding=encoding))
    frame = pd.concat([chunk.frame for chunk in chunks], ignore_index=True)
    line_numbers = np.concatenate([chunk.line_numbers for chunk in chunks])
    first_chunk = chunks[0]
    return TextTable(
        frame,
        first_chunk.file,
        line_numbers,
        replace(first_chunk.parse_state, read_again=tuple, decimal={}, day_first={}),
    )


def read_chunks(
    path: Path | zipfile.Path | str,
    *,
    expected_columns: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    offset: int = 0,
) -> Iterator[TextTable]:
    """Yield the rows of `path` in one or more chunks, in bounded memory.

    `expected_columns` guides header and sheet detection; `sheet` and `encoding` override detection. The
    file is known to be complete only once the iterator is exhausted. A `zipfile.Path` must be a text file.
    With `offset`, a text file is read as if its first line were followed by the line at that byte.
    """
    path = Path(path) if isinstance(path, str) else path
    read_again = partial(read_chunks, path, expected_columns=expected_columns, sheet=sheet, encoding=encoding)
    parse_state = FileParseState(
        read_again, required_columns=frozenset(map(normalize_name, expected_columns))
    )
    try:
        with ExitStack() as stack:
            if isinstance(path, Path):  # A zip member is verified by its checksum.
                check_readable(path)
                fingerprint = get_fingerprint(path)
                # Check after an error too: a partially written file would be its real cause.
                stack.push(
                    lambda error_type, *_: (
                        None if error_type is GeneratorExit else check_unchanged(path, fingerprint)
                    )
                )
            if isinstance(path, Path) and not offset and is_workbook(path):
                raw_table = read_sheet(path, expected_columns, sheet)
            else:
                stream = stack.enter_context(open_text(path, encoding, offset))
                parse_state.encoding = codecs.lookup(stream.encoding).name
                raw_table = DelimitedReader(stream, path.name).read_raw_table(expected_columns)
            if raw_table is None:
                raise Problem(f"{path.name} is empty, without even a header; export it again.")
            parse_state.separator = raw_table.separator
            parse_state.duplicate_columns = {
                title for title, count in Counter(map(normalize_name, raw_table.header)).items() if count > 1
            }
            yield from _generate_tables(
                raw_table,
                _get_column_names(raw_table, path.name, expected_columns, parse_state.duplicate_columns),
                path.name,
                parse_state,
            )
    except OSError as error:
        raise Problem(f"{path} cannot be read ({error.strerror}); check the path and its owner.") from None


def check_readable(path: Path) -> None:
    """Raise `Problem` unless `path` is a regular file within the size limit. Nothing is read."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Problem(f"{path} is not a file; name a CSV file or a workbook.")
    if status.st_size > limits.MAX_TEXT_BYTES:
        raise Problem(f"{path.name} is over {limits.MAX_TEXT_BYTES // 10**9} GB; export it in parts.")


def _get_column_names(
    raw_table: RawTable, file_name: str, expected_columns: Collection[str], duplicate_columns: Collection[str]
) -> dict[int, str]:
    names = name_columns(raw_table.header, raw_table.sample)
    if len(names) > limits.MAX_COLUMNS:
        raise Problem(f"{file_name} has over {limits.MAX_COLUMNS:,} columns; export fewer.")
    for name in expected_columns:
        if normalize_name(name) in duplicate_columns:
            raise Problem(f"{file_name} has more than one column '{name}'; rename or remove the others.")
    return names


def _generate_tables(
    raw_table: RawTable, names: dict[int, str], file_name: str, parse_state: FileParseState
) -> Iterator[TextTable]:
    """Yield the normalized blocks of `raw_table`, without subheader, units and footer rows."""
    tables = normalize_blocks(raw_table.blocks, names, file_name, parse_state)
    table = next(tables)
    subheader_indices = [
        index
        for index in range(min(3, len(table.line_numbers)))
        if _get_row_label(table, index) in _SUBHEADER_LABELS
    ]
    if subheader_indices:
        cells = table.frame.iloc[subheader_indices[0]].items()
        parse_state.max_points = {str(name): cell for name, cell in cells if isinstance(cell, str)}
        table = _slice_rows(table, slice(subheader_indices[0] + 1, None))
    elif has_units_row(table.frame):
        table = _slice_rows(table, slice(1, None))
    for next_table in tables:
        yield table
        table = next_table
    yield (
        _slice_rows(table, slice(-1))
        if len(table.line_numbers) > 1 and _get_row_label(table, -1) in _FOOTER_LABELS
        else table
    )


def _get_row_label(table: TextTable, row: int) -> str:
    """Return the first nonblank cell of `row`, normalized."""
    cells = (column.iloc[row] for _, column in table.frame.items())
    return normalize_name(next(cell for cell in cells if isinstance(cell, str))).rstrip(":")


def _slice_rows(table: TextTable, rows: slice) -> TextTable:
    return replace(
        table, frame=table.frame[rows].reset_index(drop=True), line_numbers=table.line_numbers[rows]
    )
