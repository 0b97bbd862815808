"""Derive the table `instructors` from the sources of the kind `enrolments`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.runner.serialization import compute_input_hash
from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.roster import parse_addresses
from eduwatch.store import instructors
from eduwatch.store.operator_state import refresh_if_changed


def refresh_instructors(
    feature_store: FeatureStore, as_of: date, sheet_date: date, student_keys: Mapping[str, int]
) -> None:
    """Store who teaches the students who are current on `as_of`, by the sheets in force on `sheet_date`.

    `student_keys` maps their ids to keys. While a sheet cannot be read, the stored rows remain.
    """
    store = feature_store.repository.store
    with suppress(Problem):
        rows = _build_rows(feature_store, as_of, sheet_date, student_keys)
        refresh_if_changed(
            store,
            "instructors",
            compute_input_hash(Dataset(rows)),
            lambda: instructors.replace_assignments(store, _iter_assignments(rows)),
        )


def count_instructors(feature_store: FeatureStore, as_of: date, sheet_date: date) -> tuple[int, int] | None:
    """Return the counts of distinct instructor addresses, and of distinct `instructor` values without one.

    The parameters are those of `refresh_instructors`. Return None if no source with rows has `instructor`.
    """
    if (current := _get_current_courses(feature_store, as_of, sheet_date)) is None:
        return None
    addresses = [parse_addresses(cell) for cell in current[1].instructor.unique() if cell]
    return len(set(chain.from_iterable(addresses))), sum(not each for each in addresses)


def _get_current_courses(
    feature_store: FeatureStore, as_of: date, sheet_date: date
) -> tuple[Enrolments, pd.DataFrame] | None:
    """Return the enrolments that are current on `as_of`, and their courses in the sheets of `sheet_date`."""
    if not any(source.instructor for source in feature_store.settings.sources.values()):
        return None
    resolver = feature_store.enrolment_resolver
    enrolments = feature_store.rosters.get_enrolments(as_of)[resolver.get_current_mask(as_of)]
    courses = resolver.get_courses(enrolments, sheet_date, active_on=as_of)
    return None if courses is None else (enrolments, courses)


def _build_rows(
    feature_store: FeatureStore, as_of: date, sheet_date: date, student_keys: Mapping[str, int]
) -> pd.DataFrame:
    """Return the fields of an assignment for each current student and course, with `instructor` unparsed."""
    names = ["instructor", "student", "cohort", "course"]
    if (current := _get_current_courses(feature_store, as_of, sheet_date)) is None:
        return pd.DataFrame(columns=names)
    enrolments, courses = current
    keys = np.array([student_keys[student] for student in enrolments.student.to_arrow().to_pylist()])
    indices = courses.group.to_numpy()
    return courses.assign(student=keys[indices], cohort=enrolments.cohort[indices].to_series())[names]


def _iter_assignments(rows: pd.DataFrame) -> Iterator[tuple[str, int, str, str]]:
    """Yield an assignment for each address in the unparsed `instructor` of `rows`."""
    parse_cell = cache(parse_addresses)
    for cell, student_key, cohort, course in zip(*(cells.tolist() for _, cells in rows.items()), strict=True):
        for address in parse_cell(cell):
            yield address, student_key, cohort, course
