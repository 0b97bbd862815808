"""Convert raw blocks to text tables: name the columns, strip the cells and validate row widths."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eduwatch.errors import Problem
from eduwatch.readers import limits
from eduwatch.readers.annotation_rows import FENCE_PATTERN
from eduwatch.readers.raw_table import RawBlock
from eduwatch.readers.table import FileParseState, TextTable

# Accents, and parts of Korean syllables, that some programs store apart from their letters.
_COMBINING_CHARACTER = r"[\pM\x{1160}-\x{11FF}]"
_EMPTY_TEXT, _NULL_TEXT = (pa.scalar(text, pa.large_string()) for text in ("", None))


def normalize_blocks(
    blocks: Iterable[RawBlock], names: dict[int, str], file_name: str, parse_state: FileParseState
) -> Iterator[TextTable]:
    """Yield a table with columns `names` for each of `blocks` that has rows, or else one empty table."""
    tables = (_normalize_block(block, names, file_name, parse_state) for block in blocks)
    tables = (table for table in tables if len(table.line_numbers))
    yield next(tables, None) or _normalize_block(RawBlock.from_rows([], []), names, file_name, parse_state)
    yield from tables


def _normalize_block(
    block: RawBlock, names: dict[int, str], file_name: str, parse_state: FileParseState
) -> TextTable:
    """Convert `block` to a table with columns `names`, dropping blank rows, fences and repeated headers."""
    cells = [_strip_cells(column) for column in block.columns]
    # A workbook has no separator; its extra columns are marginal notes, and are ignored.
    for extra_column in cells[max(names) + 1 :] if parse_state.separator else []:
        if extra_column.null_count < len(extra_column):
            line_number = block.line_numbers[pc.index(extra_column.is_valid(), True).as_py()]
            raise Problem(
                f"{file_name}, line {line_number}: there are more cells than the header has names; "
                f"put quotes around any cell that holds {parse_state.separator!r}, or name the column."
            )
    null_column = pa.nulls(len(block.line_numbers), pa.large_string())
    columns = pa.table(
        {name: cells[index] if index < len(cells) else null_column for index, name in names.items()}
    )
    line_numbers = block.line_numbers
    if (is_non_data := _find_non_data_rows(columns)) is not None:
        columns, line_numbers = columns.filter(~is_non_data), line_numbers[~is_non_data]
    table = TextTable(columns.to_pandas(), file_name, line_numbers, parse_state)
    for name, column in zip(columns.column_names, columns.columns, strict=True):
        if (pc.max(pc.binary_length(column)).as_py() or 0) > limits.MAX_CELL_LENGTH:
            lengths = table.frame[name].str.len()
            if lengths.max() > limits.MAX_CELL_LENGTH:
                cause = f"the cell is over {limits.MAX_CELL_LENGTH:,} characters long; shorten it."
                raise table.locate_error(Problem(cause), int(lengths.argmax()), name)
    return table


def _find_non_data_rows(columns: pa.Table) -> NDArray[np.bool_] | None:
    """Return a mask of the rows of `columns` that are blank, a fence or the header; None if none can be."""
    first_column, name = columns.column(0), columns.column_names[0]
    is_fence = pc.or_(pc.starts_with(first_column, "```"), pc.starts_with(first_column, "~~~"))
    if not first_column.null_count and not pc.any(pc.or_(is_fence, pc.equal(first_column, name))).as_py():
        return None
    starts_blank = pc.match_substring_regex(first_column, FENCE_PATTERN).fill_null(True)
    is_blank = reduce(pc.and_, (column.is_null() for column in columns.columns[1:]), starts_blank)
    is_header = reduce(pc.and_, (pc.equal(columns[name], name) for name in columns.column_names))
    return np.asarray(pc.or_(is_blank, is_header.fill_null(False)))


def _strip_cells(cells: pa.Array) -> pa.Array:
    """Strip `cells`, convert blanks to null, and unwrap Excel's text escape `="007"` to `007`."""
    # Checking the raw bytes avoids copying id and number columns. Non-ASCII bytes are negative as int8.
    min_byte = np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127)
    if min_byte < 0 and pc.any(pc.match_substring_regex(cells, _COMBINING_CHARACTER)).as_py():
        cells = pa.array(cells.to_pandas().str.normalize("NFC"), cells.type)
    if min_byte <= ord('"'):
        cells = pc.utf8_trim(cells, " \t\n\r\xa0\u3000\u200b\ufeff")
        if pc.starts_with(cells, '="').true_count:
            cells = pc.replace_substring_regex(cells, '^="([^"]*)"$', r"\1")
    is_blank = pc.equal(cells, _EMPTY_TEXT)
    return pc.if_else(is_blank, _NULL_TEXT, cells) if is_blank.true_count else cells
