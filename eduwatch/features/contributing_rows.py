"""Read the source rows from which a feature is computed, for each student of a cohort snapshot."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd

from eduwatch.features.aggregates import count_by_group
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.source_features import FeatureWindow, SourceFeatureCalculator


def load_student_rows(feature_store: FeatureStore, cohort: str, as_of: date, name: str) -> pd.DataFrame:
    """Return the rows that the source feature `name` aggregates for the students of `cohort` on `as_of`.

    The column `student` is a row index of the snapshot's frame, `day` is a date ordinal, and `value` is the
    feature's value for that row alone.
    """
    parts = []
    for students, window in _iter_windows(feature_store, cohort, as_of, name):
        group_indices = (
            window.group_indices if window.feature.aggregate == "share" else window.matching_group_indices
        )
        mask = group_indices < len(students)
        columns = {"day": window.rows.day_ordinals[mask], "value": _compute_row_values(window)[mask]}
        parts.append(pd.DataFrame({"student": students[group_indices[mask]], **columns}))
    return pd.concat(parts) if parts else pd.DataFrame(columns=["student", "day", "value"], dtype=int)


def find_students_with_rows(feature_store: FeatureStore, cohort: str, as_of: date, name: str) -> set[int]:
    """Return the row indices of the students in `cohort` who have a row that the feature `name` matches."""
    return {
        student
        for students, window in _iter_windows(feature_store, cohort, as_of, name)
        for student in students[
            count_by_group(window.matching_group_indices, window.group_count)[:-1] > 0
        ].tolist()
    }


def _iter_windows(
    feature_store: FeatureStore, cohort: str, as_of: date, name: str
) -> Iterator[tuple[np.ndarray, FeatureWindow]]:
    """Yield each window of the feature `name`, after the snapshot's row index for each of its groups."""
    resolver, source = feature_store.enrolment_resolver, str(feature_store.settings.features[name].source)
    roster = feature_store.rosters.get_enrolments(as_of)
    enrolments = roster[resolver.get_current_mask(as_of) & roster.get_cohort_mask([cohort])]
    calculator = SourceFeatureCalculator(resolver, source, enrolments, as_of)
    for _, keys, window in calculator.iter_windows([name]):
        yield calculator.course_grouper.decode_keys(keys)[0] if window.feature.by else keys, window


def _compute_row_values(window: FeatureWindow) -> np.ndarray:
    match window.feature.aggregate:
        case "share":
            return np.asarray(window.matching_group_indices < len(window.window_starts), float)
        case "days_since":
            return np.zeros(len(window.group_indices))
        case "count" | "distinct" | "active_days":
            return np.ones(len(window.group_indices))
        case _ if window.feature.column is None:  # A plugin's aggregate may need no column.
            return np.ones(len(window.group_indices))
        case _:
            return window.numbers if window.is_numeric else window.cells.to_series().to_numpy()
