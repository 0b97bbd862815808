"""What a student's page shows by course: feature values beside the course's medians, and missing work."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np

from eduwatch.store.database import WRITE_BATCH_SIZE, Store

_CELL_TYPE = np.dtype("<f4")
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class CourseSnapshot(NamedTuple):
    """A row of `course_snapshots`. One that is not `is_complete` was interrupted, and is never read."""

    id: int
    cohort: str
    as_of: date
    is_complete: bool


class CourseValues(NamedTuple):
    """A student's features in one course on `as_of`, and the course's medians. Missing values are absent."""

    as_of: date
    cohort: str
    course: str
    values: dict[str, float]
    medians: dict[str, float]


class MissingItem(NamedTuple):
    """An item of coursework. `course` is empty if the source has none, and `due` is an ISO date."""

    course: str
    title: str
    due: str | None


def save_course_snapshot(
    store: Store,
    cohort: str,
    as_of: date,
    features: Sequence[str],
    student_keys: np.ndarray,
    courses: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Store `cells`, of shape (rows, `features`, 2): the value and the median for each student and course.

    `student_keys` and `courses` identify the rows.
    """
    order = np.argsort(student_keys, kind="stable")
    keys, starts = np.unique(student_keys[order], return_index=True)
    course_names, data = courses[order].tolist(), cells[order].astype(_CELL_TYPE)
    with store.write_transaction():
        snapshot_id = store.insert_prepared("course_snapshots", ["cohort", "as_of"], [(cohort, str(as_of))])
    rows = [
        (snapshot_id, key, _encode_json(course_names[start:end]), data[start:end].tobytes())
        for key, start, end in zip(keys.tolist(), starts, np.append(starts, len(order))[1:], strict=True)
    ]
    store.write_in_batches(
        rows, partial(store.insert_prepared, "course_values", ["snapshot", "student", "courses", "cells"])
    )
    _set_features(store, snapshot_id, _encode_json(features))


def _set_features(store: Store, snapshot_id: int, features_json: str | None) -> None:
    with store.write_transaction():
        sql = "UPDATE course_snapshots SET features = ? WHERE id = ?"
        store.connection.execute(sql, (features_json, snapshot_id))


def list_course_snapshots(store: Store) -> list[CourseSnapshot]:
    """Return every snapshot, oldest first."""
    rows = store.fetch_all("SELECT id, cohort, as_of, features NOT NULL FROM course_snapshots ORDER BY id")
    return [CourseSnapshot(row[0], row[1], date.fromisoformat(row[2]), bool(row[3])) for row in rows]


def delete_course_snapshot(store: Store, snapshot_id: int) -> None:
    """Delete the snapshot `snapshot_id` and its rows, in short transactions."""
    _set_features(store, snapshot_id, None)
    sql = (
        "DELETE FROM course_values WHERE snapshot = ?1"
        " AND student IN (SELECT student FROM course_values WHERE snapshot = ?1 LIMIT ?2)"
    )
    while True:
        with store.write_transaction():
            if store.connection.execute(sql, (snapshot_id, WRITE_BATCH_SIZE)).rowcount < WRITE_BATCH_SIZE:
                store.connection.execute("DELETE FROM course_snapshots WHERE id = ?", [snapshot_id])
                return


def get_course_values(store: Store, student_key: int) -> list[CourseValues]:
    """Return the values of `student_key` in each snapshot and course, oldest first."""
    rows = store.fetch_all(
        "SELECT as_of, cohort, features, courses, cells FROM course_snapshots AS s CROSS JOIN course_values"
        " WHERE snapshot = s.id AND student = ? AND features NOT NULL ORDER BY s.id",
        student_key,
    )
    records = []
    for as_of, cohort, features_json, courses_json, data in rows:
        features, courses = json.loads(features_json), json.loads(courses_json)
        cells = np.frombuffer(data, _CELL_TYPE).reshape(len(courses), len(features), 2)
        records += [
            CourseValues(
                date.fromisoformat(as_of), cohort, course, *(_map_numbers(features, row) for row in pairs.T)
            )
            for course, pairs in zip(courses, cells, strict=True)
        ]
    return records


def _map_numbers(names: Iterable[str], numbers: np.ndarray) -> dict[str, float]:
    """Map `names` to the finite float32 `numbers`, each as its shortest decimal: 0.8, not 0.800000012."""
    return {
        name: float(str(number))
        for name, number, is_finite in zip(names, numbers, np.isfinite(numbers), strict=True)
        if is_finite
    }


def replace_missing_work(store: Store, items: Mapping[tuple[int, str], Sequence[MissingItem]]) -> None:
    """Replace the stored missing work with `items`, by student key and cohort. Write only the differences."""
    incoming = {(*enrolment, _encode_json(each)) for enrolment, each in items.items()}
    stored = set(store.connection.execute("SELECT * FROM missing_work"))
    store.write_in_batches(
        [row[:2] for row in stored if row[:2] not in items],
        partial(store.connection.executemany, "DELETE FROM missing_work WHERE (student, cohort) = (?, ?)"),
    )
    store.write_in_batches(
        sorted(incoming - stored),
        partial(store.insert_prepared, "missing_work", ["student", "cohort", "items"], replace=True),
    )


def get_missing_work(
    store: Store, student_key: int, cohorts: Collection[str] | None = None
) -> list[MissingItem]:
    """Return the missing work of `student_key` in `cohorts` (None for all)."""
    rows = store.fetch_all("SELECT cohort, items FROM missing_work WHERE student = ?", student_key)
    return [
        MissingItem(*item)
        for cohort, items_json in rows
        if cohorts is None or cohort in cohorts
        for item in json.loads(items_json)
    ]
