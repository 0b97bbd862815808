"""Detect the header among the first rows of a file, and name its columns."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from eduwatch.formatting import INVISIBLE_CHARACTERS, normalize_name
from eduwatch.readers.annotation_rows import FENCE_PATTERN

Row = Sequence[str]

MAX_HEADER_SEARCH_ROWS = 200
_MAX_TITLE_ROWS = 50
_NUMERIC_CELL = re.compile(r"[-+]?[\d.,]+[\d.,:/% -]*")


def count_expected_columns(row: Row, expected_columns: Collection[str]) -> int:
    """Return how many of `expected_columns` occur in `row`, ignoring case and whitespace."""
    return (
        len({normalize_name(name) for name in expected_columns} & set(map(normalize_name, row)))
        if expected_columns
        else 0
    )


def find_header(rows: Sequence[Row], expected_columns: Collection[str]) -> int | None:
    """Return the index of the header in `rows`, or None if all are blank.

    The header is the row with the most `expected_columns`, or else the first row as wide as the table.
    """
    nonblank_cells = [[cell for cell in map(str.strip, row) if cell] for row in rows]
    nonblank_cells = [
        [] if len(cells) == 1 and re.match(FENCE_PATTERN, cells[0]) else cells for cells in nonblank_cells
    ]
    widths = [len(cells) for cells in nonblank_cells]
    if not any(widths):
        return None
    match_counts = [
        count_expected_columns(cells, expected_columns) for cells in nonblank_cells[:_MAX_TITLE_ROWS]
    ]
    if max_match_count := max(match_counts):
        return max(
            (index for index, count in enumerate(match_counts) if count == max_match_count),
            key=widths.__getitem__,
        )
    sorted_widths = sorted(width for width in widths if width)
    upper_quartile_width = sorted_widths[len(sorted_widths) * 3 // 4]
    header_index = next(index for index, width in enumerate(widths) if width * 2 > upper_quartile_width)
    for index in range(header_index + 1, min(header_index + 10, len(rows) - 1)):
        # A title row such as "Course, Biology" can be as wide as the header of a narrow table.
        starts_table = not nonblank_cells[index - 1] or _has_numeric_cell(nonblank_cells[index + 1])
        if (
            widths[index] > max(widths[header_index:index])
            and starts_table
            and not _has_numeric_cell(nonblank_cells[index])
        ):
            header_index = index
        elif widths[index] >= upper_quartile_width and _has_numeric_cell(nonblank_cells[index]):
            break
    return header_index


def name_columns(header: Row, body: Sequence[Row]) -> dict[int, str]:
    """Map column indices to unique names from `header`. Omit unnamed columns that are blank in `body`."""
    titles = [" ".join(INVISIBLE_CHARACTERS.sub("", cell).split()) for cell in header]
    last_named_index = max(index for index, title in enumerate(titles) if title or index == 0)
    names: dict[int, str] = {}
    existing_names, occurrences = set(map(normalize_name, titles)), Counter[str]()
    for index, title in enumerate(titles):
        if not title:
            nonblank_count = sum(index < len(row) and bool(row[index].strip()) for row in body)
            # A few cells past the last name are not a column, but rows that a stray separator has shifted.
            if not nonblank_count or (index > last_named_index and nonblank_count * 2 <= len(body)):
                continue
        name = title = title or f"column {index + 1}"
        key = normalize_name(title)
        occurrences[key] += 1
        while (
            occurrences[key] > 1 and normalize_name(name := f"{title} ({occurrences[key]})") in existing_names
        ):
            occurrences[key] += 1
        names[index] = name
    return names


def _has_numeric_cell(cells: Row) -> bool:
    return any(_NUMERIC_CELL.fullmatch(cell) for cell in cells)
