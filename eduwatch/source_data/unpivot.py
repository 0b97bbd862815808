"""Read a gradebook, which is stored with one column per item, as one row per student and item."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eduwatch.config.sources import SourceSettings
from eduwatch.readers.cells import MISSING_MARKERS
from eduwatch.source_data.identifiers import STUDENT_COLUMN, Identity, to_storage_name
from eduwatch.source_data.row_versions import RowVersionIndex
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.columns import DictionaryColumn
from eduwatch.store.imports import ColumnFormat

MAX_POINTS_COLUMN = "_max_points"
UNPIVOT_COLUMNS = ("item", "value", "marked", MAX_POINTS_COLUMN)

# Blackboard and Brightspace state an item's maximum in its header.
_HEADER_MAX_POINTS = re.compile(
    r"(?:Total Pts: (?:up to )?|MaxPoints: ?)(\d[\d,]*(?:\.\d+)?)(?![\d,.]* Percentage)"
)
# What Canvas, Blackboard, Brightspace and Moodle add to an item's title in its header.
_HEADER_SUFFIX = r" (\(\d+\)|\[Total Pts: .*|Points Grade\b.*|\((Real|Percentage|Letter|Punkte|Prozent)\))$"


def get_max_points_column(header: str) -> str:
    """Return the stored name of the column in which Gradescope gives the maximum of the item `header`."""
    return to_storage_name(f"{header} - Max Points")


def extract_item_titles(items: pd.Series) -> pd.Series:
    """Return `items` without the ids and scales that gradebooks append to their headers."""
    return items.astype("str").str.replace(_HEADER_SUFFIX, "", regex=True)


def _find_max_points(wide_rows: SourceRows, column_format: ColumnFormat) -> str | None:
    """Return the maximum of the item `column_format`: from its header, its own column, or the row below."""
    if match := _HEADER_MAX_POINTS.search(column_format.header):
        return match[1].replace(",", "")
    cells = wide_rows.columns.get(get_max_points_column(column_format.header))
    texts = cells[:1].to_arrow().to_pylist() if cells else [column_format.max_points]
    numbers = (text for text in texts if text and re.fullmatch(r"\d+([.,]\d\d?)?", text))
    return next((text.replace(",", ".") for text in numbers), None)


def find_item_columns(
    formats: Mapping[str, ColumnFormat], source: SourceSettings, placeholders: Collection[str]
) -> dict[str, ColumnFormat]:
    """Return the entries of `formats` whose header matches `source.unpivot`.

    Student, key and time columns and `placeholders` are never items.
    """
    reserved_names = {
        to_storage_name(column) for column in (*source.student, *source.key, *placeholders, source.time or "")
    }
    return {
        name: column_format
        for name, column_format in formats.items()
        if name not in reserved_names and re.search(str(source.unpivot), column_format.header, re.IGNORECASE)
    }


class Gradebook(NamedTuple):
    """The `rows` of one import, in the order of their `row_ids`, and its item columns."""

    rows: SourceRows
    row_ids: np.ndarray
    items: Mapping[str, ColumnFormat]


def unpivot_gradebooks(
    gradebooks: Sequence[Gradebook], identity: Identity, version_index: RowVersionIndex
) -> tuple[SourceRows, np.ndarray]:
    """Return one row per item and student in `gradebooks`, by date, and the id of its stored row.

    A stored row counts only in the gradebook that `version_index` assigns it to. `marked` is the share of the
    gradebook's students who have a value for the item.
    """
    wide_rows = SourceRows.concat([gradebook.rows for gradebook in gradebooks], identity.columns)
    row_ids = np.concatenate([np.empty(0, np.int64), *(gradebook.row_ids for gradebook in gradebooks)])
    items = [(gradebook.rows, *item) for gradebook in gradebooks for item in gradebook.items.items()]
    item_indices, wide_indices = _index_cells(gradebooks)
    identifiers = identity.extract_identifiers(wide_rows.columns)[wide_indices]
    values = DictionaryColumn.concat([rows.columns[name] for rows, name, _ in items])

    def count_students(mask: np.ndarray) -> np.ndarray:
        width = max(len(identifiers.dictionary), 1)
        return np.bincount(
            pd.unique((item_indices * width + identifiers.codes)[mask]) // width, None, len(items)
        )

    has_identifier = ~identifiers.is_null()
    shares = count_students(has_identifier & _get_present_mask(values)) / count_students(has_identifier).clip(
        1
    )
    item_texts = {
        "item": [column_format.header for *_, column_format in items],
        MAX_POINTS_COLUMN: [_find_max_points(rows, column_format) for rows, _, column_format in items],
        "marked": [f"{share:.15f}" for share in shares.tolist()],
    }
    columns = {name: DictionaryColumn.from_values(texts)[item_indices] for name, texts in item_texts.items()}
    rows = replace(wide_rows, columns={})[wide_indices].with_columns(
        {STUDENT_COLUMN: identifiers, "value": values, **columns}
    )
    indices = np.flatnonzero(
        has_identifier & (version_index.get_import_ids(row_ids)[wide_indices] == rows.import_ids)
    )
    indices = indices[np.argsort(rows.day_ordinals[indices], kind="stable")]
    return rows[indices], row_ids[wide_indices[indices]]


def _index_cells(gradebooks: Sequence[Gradebook]) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the item and of the row of each cell of `gradebooks`, column by column."""
    row_counts = np.array([len(gradebook.rows) for gradebook in gradebooks], np.int64)
    item_counts = np.array([len(gradebook.items) for gradebook in gradebooks], np.int64)
    cell_counts = np.repeat(row_counts, item_counts)
    # The last cell of an item's column is in the last row of its gradebook.
    offsets = np.repeat(row_counts.cumsum(), item_counts) - cell_counts.cumsum()
    item_indices = np.repeat(np.arange(len(cell_counts)), cell_counts)
    return item_indices, np.arange(len(item_indices)) + offsets[item_indices]


def _get_present_mask(column: DictionaryColumn) -> np.ndarray:
    is_missing = pc.is_in(
        pc.utf8_lower(column.dictionary.fill_null("")), pa.array(MISSING_MARKERS, pa.large_string())
    )
    is_present: np.ndarray = ~is_missing.to_numpy(zero_copy_only=False)[column.codes]
    return is_present
