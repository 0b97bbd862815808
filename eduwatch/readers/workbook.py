"""Read xlsx and xls workbooks, whatever their file extension, as rows of text."""

import re
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlrd import XLRDError
from xlrd.compdoc import CompDocError

from eduwatch.errors import Problem, build_not_found_error
from eduwatch.formatting import normalize_name
from eduwatch.readers import limits
from eduwatch.readers.header import MAX_HEADER_SEARCH_ROWS, count_expected_columns, find_header
from eduwatch.readers.percent_cells import (
    iter_xls_percent_cells,
    iter_xlsx_percent_cells,
    parse_column_letters,
)
from eduwatch.readers.raw_table import RawBlock, RawTable, format_cell

_XLSX_SIGNATURE, _XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_BLOCK_CELLS = 1_000_000
# Without a cell past column GR or row 99,999, a sheet is within the limit and need not be measured.
_DISTANT_CELL = re.compile(rb"""r=["'](?:[A-Z]{3}|[H-Z][A-Z]|G[S-Z]|[A-Z]+\d{6})""")
_NONEMPTY_CELL = re.compile(rb"""\sr=["']([A-Z]+)(\d{1,9})["'][^<>]*(?<!/)>""")


def is_workbook(path: Path) -> bool:
    """Return whether `path` starts with the xlsx or xls file signature."""
    with path.open("rb") as file:
        return file.read(4) in (_XLSX_SIGNATURE, _XLS_SIGNATURE)


def _is_xlsx(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == _XLSX_SIGNATURE


def read_sheet(path: Path, expected_columns: Collection[str], sheet_name: str | None) -> RawTable | None:
    """Read `sheet_name` from `path`, or else the first sheet with the most `expected_columns`.

    Return None if every candidate sheet is empty.
    """
    try:
        _check_size(path)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        best_table, best_score = None, (-1, False)
        for candidate_name in _get_candidate_sheets(workbook, sheet_name, path.name):
            raw_table = _read_raw_table(
                path, workbook.get_sheet_by_name(candidate_name, load_merged_cells=True), expected_columns
            )
            if raw_table and _score_sheet(raw_table, expected_columns) > best_score:
                best_table, best_score = raw_table, _score_sheet(raw_table, expected_columns)
            if best_score == (len(set(map(normalize_name, expected_columns))), True):
                break
    except (
        CalamineError,
        XLRDError,
        CompDocError,
        struct.error,
        AssertionError,  # xlrd validates records with `assert`.
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ParseError,
        LookupError,
        ValueError,
    ):
        raise Problem(
            f"{path.name} is damaged, locked with a password, or no workbook; save it again as xlsx or CSV."
        ) from None
    return best_table


def _score_sheet(raw_table: RawTable, expected_columns: Collection[str]) -> tuple[int, bool]:
    """Return (`expected_columns` matched, whether `raw_table` is tabular). A cover sheet scores lowest."""
    return count_expected_columns(raw_table.header, expected_columns), sum(
        map(bool, raw_table.header)
    ) > 1 and bool(raw_table.sample)


def _check_size(path: Path) -> None:
    """Raise `Problem` if `path` would exhaust memory, by decompression or through one distant cell."""
    message_template = (
        f"{path.name} is too large a workbook, at over {{}}; delete what is not needed, or save it as CSV."
    )
    if path.stat().st_size > limits.MAX_WORKBOOK_BYTES:
        raise Problem(message_template.format(f"{limits.MAX_WORKBOOK_BYTES // 10**6} MB"))
    if not _is_xlsx(path):
        return
    with zipfile.ZipFile(path) as archive:
        if not any(name.lower().endswith("workbook.xml") for name in archive.namelist()):
            raise Problem(f"{path.name} is an archive, but not xlsx; unpack it, or save it as xlsx or CSV.")
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise Problem(message_template.format(f"{limits.MAX_WORKBOOK_BYTES // 10**6} MB unpacked"))
        distant_members = (
            member
            for member in archive.infolist()
            if any(map(_DISTANT_CELL.search, _read_member_chunks(archive, member)))
        )
        if any(
            _count_bounding_cells(_read_member_chunks(archive, member)) > limits.MAX_WORKBOOK_CELLS
            for member in distant_members
        ):
            raise Problem(
                message_template.format(f"{limits.MAX_WORKBOOK_CELLS:,} cells from corner to corner")
            )


def _read_member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield `member` in overlapping chunks, so that no tag is split. This also verifies its declared size."""
    tail = b""
    with archive.open(member) as file:
        while data := file.read(1 << 20):
            yield tail + data
            tail = data[-200:]


def _count_bounding_cells(chunks: Iterable[bytes]) -> int:
    """Return the cell count of the rectangle from A1 that contains all nonempty cells in `chunks`."""
    row_count, columns = 0, set[bytes]()
    for cells in filter(None, map(_NONEMPTY_CELL.findall, chunks)):
        letters, rows = zip(*cells, strict=True)
        row_count = max(row_count, *map(int, set(rows)))
        columns.update(letters)
    last_column = max(columns, key=lambda letters: (len(letters), letters), default=b"")
    return row_count * parse_column_letters(last_column[:7])


def _get_candidate_sheets(workbook: CalamineWorkbook, sheet_name: str | None, file_name: str) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if sheet_name is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if matches := [
        sheet.name for sheet in sheets if normalize_name(sheet.name) == normalize_name(sheet_name)
    ]:
        return matches
    raise build_not_found_error(f"{file_name} has no sheet '{sheet_name}'", sheet_name, workbook.sheet_names)


def _format_percent_cells(path: Path, sheet_name: str, rows: list[list[Any]]) -> None:
    """Replace each percent-formatted number in `rows`, the cells of `sheet_name`, by text such as "85%"."""
    for row, column in _iter_percent_cells(path, sheet_name):
        if 0 <= row < len(rows) and column < len(rows[row]) and type(rows[row][column]) in (int, float):
            rows[row][column] = f"{format_cell(rows[row][column] * 100)}%"


def _iter_percent_cells(path: Path, sheet_name: str) -> Iterator[tuple[int, int]]:
    if _is_xlsx(path):
        with zipfile.ZipFile(path) as archive:
            yield from iter_xlsx_percent_cells(archive, sheet_name)
    else:
        yield from iter_xls_percent_cells(path, sheet_name)


def _read_raw_table(path: Path, sheet: CalamineSheet, expected_columns: Collection[str]) -> RawTable | None:
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    _format_percent_cells(path, sheet.name, rows)
    sample_rows = [list(map(format_cell, row)) for row in rows[:MAX_HEADER_SEARCH_ROWS]]
    header_index = find_header(sample_rows, expected_columns)
    if header_index is None:
        return None
    # Copy a vertically merged cell, such as a counsellor's name, into each of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if header_index < top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return RawTable(
        sample_rows[header_index], sample_rows[header_index + 1 :], _generate_blocks(rows, header_index + 1)
    )


def _generate_blocks(rows: list[list[Any]], start_index: int) -> Iterator[RawBlock]:
    row_count = max(1, _BLOCK_CELLS // len(rows[0]))
    for start in range(start_index, len(rows), row_count):
        texts = [list(map(format_cell, row)) for row in rows[start : start + row_count]]
        yield RawBlock.from_rows(texts, range(start + 1, start + 1 + len(texts)))
