"""Save a cycle's per-course features and missing work, so that a student's page need not compute them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

from eduwatch.features.cohort_features import CohortFeatures
from eduwatch.features.feature_store import FeatureStore
from eduwatch.store import course_records
from eduwatch.store.course_records import CourseSnapshot, MissingItem

SNAPSHOT_INTERVAL = timedelta(days=7)
MAX_HISTORY_DAYS = 366


def save_course_records(
    feature_store: FeatureStore,
    as_of: date,
    student_keys: Mapping[str, int],
    untrusted_sources: Collection[str],
) -> None:
    """Save the course values and missing work of the students who are current on `as_of`.

    `student_keys` maps their ids to keys. No work is reported missing from `untrusted_sources`.
    """
    store, settings = feature_store.repository.store, feature_store.settings
    cohorts = feature_store.get_current_cohort_names(as_of)
    earlier_snapshots = course_records.list_course_snapshots(store)
    for cohort in cohorts if settings.course_features else ():
        _save_course_values(feature_store, cohort, as_of, student_keys)
    history_days = MAX_HISTORY_DAYS if settings.keep.snapshots is None else settings.keep.snapshots
    oldest_date = as_of - timedelta(days=min(history_days, MAX_HISTORY_DAYS))
    retained_ids = _select_retained_ids(earlier_snapshots, set(cohorts), oldest_date, as_of)
    for snapshot in earlier_snapshots:
        if snapshot.id not in retained_ids:
            course_records.delete_course_snapshot(store, snapshot.id)

    missing_work: dict[tuple[int, str], list[MissingItem]] = defaultdict(list)
    for name, source in settings.sources.items():
        if source.kind == "coursework" and name in settings.feature_sources and name not in untrusted_sources:
            frozen_students = feature_store.checker.get_frozen_students(as_of).get(name, ())
            for batch in feature_store.get_current_batches(as_of):
                for student, cohort, item in _iter_missing_items(feature_store, name, batch, as_of):
                    if student not in frozen_students:
                        missing_work[student_keys[student], cohort].append(item)
    course_records.replace_missing_work(store, missing_work)


def _save_course_values(
    feature_store: FeatureStore, cohort: str, as_of: date, student_keys: Mapping[str, int]
) -> None:
    snapshot = feature_store.get_snapshot(cohort, as_of)
    by_course, values = snapshot.course_features, snapshot.course_features.frame.astype(float)
    medians = values.groupby(pd.factorize(by_course.courses)[0]).transform("median")
    keys = np.array([student_keys[student] for student in snapshot.frame.index.tolist()])
    course_records.save_course_snapshot(
        feature_store.repository.store,
        cohort,
        as_of,
        list(values.columns),
        keys[by_course.students],
        by_course.courses,
        np.stack([values, medians], axis=-1),
    )


def _select_retained_ids(
    snapshots: Sequence[CourseSnapshot], cohorts: Collection[str], oldest_date: date, as_of: date
) -> set[int]:
    """Return the ids of one of `snapshots` per `SNAPSHOT_INTERVAL`, for `cohorts`, before `as_of`."""
    retained_ids, next_dates = set(), dict.fromkeys(cohorts, oldest_date)
    for snapshot in snapshots:
        if snapshot.is_complete and next_dates.get(snapshot.cohort, date.max) <= snapshot.as_of < as_of:
            retained_ids.add(snapshot.id)
            next_dates[snapshot.cohort] = snapshot.as_of + SNAPSHOT_INTERVAL
    return retained_ids


def _iter_missing_items(
    feature_store: FeatureStore, source: str, batch: CohortFeatures, as_of: date
) -> Iterator[tuple[str, str, MissingItem]]:
    """Yield the student id, cohort and item of each missing row in `source`, for current ones of `batch`."""
    if source in batch.errors:
        return
    for part in feature_store.enrolment_resolver.read_batches(source, batch.enrolments, as_of):
        indices = part.enrolment_indices[part.group_indices]
        mask = part.rows.columns["state"].equals("missing") & batch.current[indices]
        enrolments, missing_rows = batch.enrolments[indices[mask]], part.rows[mask]
        columns = [
            enrolments.student,
            enrolments.cohort,
            *(missing_rows.columns[name] for name in ("course", "title", "due")),
        ]
        for student, cohort, course, title, due in zip(
            *(each.to_arrow().to_pylist() for each in columns), strict=True
        ):
            yield student, cohort, MissingItem(course or "", title or "", due and due[:10])
