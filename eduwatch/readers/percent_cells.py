"""Find the cells of a sheet that have a percentage format, which calamine does not expose."""

import io
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

import xlrd

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
# A percent sign that is quoted, escaped, bracketed or used as padding does not scale the number.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].')
_CELL_REFERENCE = re.compile(r"([A-Z]{1,3})\d+")


def iter_xls_percent_cells(path: Path, sheet_name: str) -> Iterator[tuple[int, int]]:
    """Yield the zero-based (row, column) of each percent-formatted cell of `sheet_name` in the xls `path`."""
    with xlrd.open_workbook(
        path,
        logfile=io.StringIO(),
        formatting_info=True,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
    ) as workbook:
        format_keys = {
            key for key, each in workbook.format_map.items() if _is_percent_format(each.format_str or "")
        }
        style_indices = {style.xf_index for style in workbook.xf_list if style.format_key in format_keys}
        for row, cells in enumerate(workbook.sheet_by_name(sheet_name).get_rows() if style_indices else ()):
            yield from ((row, column) for column, cell in enumerate(cells) if cell.xf_index in style_indices)


def iter_xlsx_percent_cells(archive: ZipFile, sheet_name: str) -> Iterator[tuple[int, int]]:
    """Yield the zero-based (row, column) of each percent-formatted cell of `sheet_name` in `archive`."""
    if not (style_indices := _find_percent_styles(archive)):
        return
    row_number = 0
    with archive.open(_get_sheet_member(archive, sheet_name)) as file:
        for _, row in iterparse(file):
            if row.tag.rpartition("}")[2] != "row":
                continue
            # A row or cell without the attribute `r` follows the previous one.
            row_number, column_number = int(row.get("r", row_number + 1)), 0
            for cell in row:
                reference = _CELL_REFERENCE.fullmatch(cell.get("r", ""))
                column_number = (
                    parse_column_letters(reference[1].encode()) if reference else column_number + 1
                )
                if cell.get("s", "0") in style_indices:
                    yield row_number - 1, column_number - 1
            row.clear()


def parse_column_letters(letters: bytes) -> int:
    """Return the one-based number of the column `letters`: 1 for A, 27 for AA."""
    return sum((letter - 64) * 26**exponent for exponent, letter in enumerate(letters[::-1]))


def _find_percent_styles(archive: ZipFile) -> set[str]:
    """Return the indices of the cell styles in `archive` whose number format is a percentage."""
    styles = _parse_member(archive, "styles.xml")
    format_codes = _BUILT_IN_FORMATS | {
        element.get("numFmtId", ""): element.get("formatCode", "")
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return {
        str(index)
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if _is_percent_format(format_codes.get(style.get("numFmtId", ""), ""))
    }


def _is_percent_format(format_code: str) -> bool:
    return "%" in _FORMAT_LITERAL.sub("", format_code)


def _get_sheet_member(archive: ZipFile, sheet_name: str) -> str:
    """Return the name of the member of `archive` that holds `sheet_name`. Raise KeyError if none does."""
    relationship_ids = {
        sheet.get("name"): value
        for sheet in _parse_member(archive, "workbook.xml").iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    targets = {link.get("Id"): link.get("Target", "") for link in _parse_member(archive, "workbook.xml.rels")}
    return _index_members(archive)[PurePosixPath(targets[relationship_ids[sheet_name]]).name.lower()]


def _parse_member(archive: ZipFile, base_name: str) -> Element:
    """Parse the member of `archive` called `base_name`, or return an empty element if there is none."""
    member = _index_members(archive).get(base_name)
    return fromstring(archive.read(member)) if member else Element("missing")


def _index_members(archive: ZipFile) -> dict[str, str]:
    """Map lower-case base names to the members of `archive`. A chart sheet can share a worksheet's."""
    paths = {name: PurePosixPath(name.replace("\\", "/").lower()) for name in archive.namelist()}
    return {path.name: name for name, path in paths.items() if path.parent.name != "chartsheets"}
