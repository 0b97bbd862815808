"""Detect that an urgent rule has a new source row behind it, by comparing watermarks between cycles."""

from collections.abc import Iterator, Mapping
from datetime import date

import numpy as np
import pandas as pd

from eduwatch.alerts import predicates
from eduwatch.conditions import Expression
from eduwatch.config.roster import ROSTER
from eduwatch.features.contributing_rows import load_student_rows
from eduwatch.models.execution import CohortSnapshot
from eduwatch.store.evidence import RowWatermark

_CUMULATIVE_AGGREGATES = ("count", "sum", "distinct", "active_days")
# Substituted for a cumulative feature, to test whether more rows keep a condition true.
_LARGE_TOTAL = 1e12


def compute_watermarks(
    condition: Expression, cohort: CohortSnapshot, students: np.ndarray
) -> list[dict[str, RowWatermark]]:
    """Return a watermark by feature of the rows behind `condition`, for each row index in `students`."""
    watermarks: dict[int, dict[str, RowWatermark]] = {student: {} for student in students.tolist()}
    for name, rows in _iter_supporting_rows(condition, cohort, students) if watermarks else ():
        source = cohort.settings.sources[str(cohort.settings.features[name].source)]
        days_by_student = {student: days.to_numpy() for student, days in rows.groupby("student")["day"]}
        for student, by_feature in watermarks.items():
            days = days_by_student.get(student, np.empty(0, int))
            by_feature[name] = RowWatermark(len(days))
            # An undated row has the date of its export, which advances without any change to the row.
            if len(days) and source.time:
                last_day = str(date.fromordinal(days.max()))
                by_feature[name] = RowWatermark(len(days), last_day, int((days == days.max()).sum()))
    return list(watermarks.values())


def has_new_row(previous: Mapping[str, RowWatermark], current: Mapping[str, RowWatermark]) -> bool:
    """Return whether a feature's watermark in `current` is beyond the one in `previous`."""
    return any(
        after.row_count > before.row_count
        or (after.last_day, after.last_day_row_count) > (before.last_day, before.last_day_row_count)
        for name, after in current.items()
        if (before := previous.get(name))
    )


def _iter_supporting_rows(
    condition: Expression, cohort: CohortSnapshot, students: np.ndarray
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each source feature that `condition` depends on, with the rows of `students` that support it."""
    settings, columns = cohort.settings, predicates.get_condition_columns(condition, cohort)
    for name in sorted(condition.names & settings.features.keys()):
        for input_name in sorted(settings.get_input_features(name)):
            feature = settings.features[input_name]
            is_cumulative = feature.aggregate in _CUMULATIVE_AGGREGATES
            # One row's value is not on the scale of a formula or of a relative feature.
            is_derived = input_name != name or feature.relative
            if feature.source == ROSTER or (is_derived and not is_cumulative):
                continue
            rows = load_student_rows(cohort.feature_store, cohort.cohort, cohort.as_of, input_name)
            rows = rows[rows["student"].isin(students)]
            values = rows["value"].to_numpy() * _LARGE_TOTAL if is_cumulative else rows["value"].to_numpy()
            frame = columns.iloc[rows["student"].to_numpy()].reset_index(drop=True)
            yield input_name, rows[_is_supporting(condition, frame, name, values)]


def _is_supporting(condition: Expression, frame: pd.DataFrame, name: str, values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` of the column `name` of `frame` that make `condition` true.

    Where another branch of an OR is already true, the value must be sufficient by itself.
    """
    missing = frame.iloc[:0].reindex(frame.index)
    is_sufficient = condition.holds(missing.assign(**{name: values}))
    is_necessary = ~condition.holds(frame.assign(**{name: missing[name]}))
    return np.asarray(condition.holds(frame.assign(**{name: values})) & (is_sufficient | is_necessary))
