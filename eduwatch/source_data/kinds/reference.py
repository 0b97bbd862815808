"""Read canonical columns as tables: for transforms, and for the kinds `assignments` and `enrolments`."""

from collections.abc import Iterable, Mapping
from datetime import date

import numpy as np
import pandas as pd

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.source_kinds import SOURCE_KINDS
from eduwatch.source_data.kinds.array_table import ArrayTable
from eduwatch.source_data.kinds.context import EnrolmentBatch
from eduwatch.source_data.repository import SourceView
from eduwatch.source_data.rows import SourceRows
from eduwatch.store.source_rows import NO_DAY

_MISSING_VALUES: Mapping[str, np.ndarray] = {
    "text": np.array([""], object),
    "number": np.array([np.nan]),
    "time": np.array(["NaT"], "datetime64[s]"),
}


def read_canonical_table(view: SourceView, rows: SourceRows) -> ArrayTable:
    """Return a typed column of `rows` for each key of the kind of `view`. Missing text is ""."""
    columns = _create_missing_columns(view.source.kind_spec.column_keys, len(rows))
    for key, use in view.source.kind_spec.column_keys.items():
        if key in view.source.column_mapping:
            match use:
                case "number":
                    columns[key] = view.parser.read_numbers(rows, key)
                case "time":
                    columns[key] = view.parser.read_times(rows, key).astype("datetime64[s]")
                case _:
                    columns[key] = rows.columns[key].to_numpy()
    return columns


def _create_missing_columns(uses: Mapping[str, ColumnUse], row_count: int) -> ArrayTable:
    return ArrayTable({key: _MISSING_VALUES[use].repeat(row_count) for key, use in uses.items()})


def read_assignments(views: Iterable[SourceView], as_of: date) -> ArrayTable:
    """Return the rows of the `assignments` sources in `views`: the last for each cohort, course and item."""
    keys = SOURCE_KINDS["assignments"].column_keys
    tables = [_create_missing_columns(keys, 0)]
    for view in views:
        rows = view.read_rows(view.source.interpreted_columns, NO_DAY, as_of)
        table = read_canonical_table(view, view.apply_mapping(rows))
        if isinstance(view.source.max_points, float):
            table["max_points"] = np.full(len(rows), view.source.max_points)
        tables.append(table.select_rows(view.get_where_mask(rows) & (table["item"] != "")))
    return ArrayTable.concat(tables, list(keys)).drop_duplicates(["cohort", "course", "item"], keep_last=True)


def select_current_courses(view: SourceView, batch: EnrolmentBatch, as_of: date) -> pd.DataFrame:
    """Return `group`, `course`, `section`, `instructor` and `starts` of `batch`'s rows active on `as_of`."""
    courses = pd.DataFrame(read_canonical_table(view, batch.rows).assign(group=batch.group_indices))
    day = pd.Timestamp(as_of)
    is_active = ~(courses.starts.dt.normalize() > day) & ~(courses.ends < day) & (courses.course != "")
    return pd.DataFrame(
        courses[is_active & batch.is_assigned], columns=["group", "course", "section", "instructor", "starts"]
    )
