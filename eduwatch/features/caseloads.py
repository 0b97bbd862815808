"""Derive the tables `caseloads` and `profiles`, which mail and the console read, from the roster."""

import json
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache

import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.clock import get_latest_cycle_date, get_today
from eduwatch.features.cohort_renames import apply_cohort_renames
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.instructors import refresh_instructors
from eduwatch.runner.serialization import compute_input_hash
from eduwatch.source_data.enrolments import Enrolments
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.roster import parse_addresses
from eduwatch.store import caseloads, profiles, students
from eduwatch.store.operator_state import refresh_if_changed

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def refresh_caseloads(
    feature_store: FeatureStore, as_of: date | None = None, roster_date: date | None = None
) -> None:
    """Assign the students who are current on `as_of` to their counsellors in the roster of `roster_date`.

    `as_of` defaults to the date of the latest cycle, and `roster_date` to today. The alerts of a renamed
    cohort move with its caseloads.
    """
    store, settings = feature_store.repository.store, feature_store.settings
    as_of = as_of or get_latest_cycle_date(store, settings)
    apply_cohort_renames(feature_store, as_of)
    roster_date = roster_date or get_today(settings)
    rosters = feature_store.rosters
    current = rosters.get_enrolments(as_of)[feature_store.enrolment_resolver.get_current_mask(as_of)]
    student_keys = students.get_or_create_student_keys(store, current.student.to_arrow().to_pylist())
    enrolments = rosters.get_enrolments(roster_date)
    enrolments = enrolments[enrolments.get_cohort_mask(feature_store.get_current_cohort_names(as_of))]
    enrolments = enrolments[enrolments.key.find_indices(current.key.to_arrow()) >= 0]
    rows = pd.DataFrame(
        {
            "student": [student_keys[student] for student in enrolments.student.to_arrow().to_pylist()],
            "cohort": enrolments.cohort.to_series(),
            "counsellors": rosters.get_counsellor_cells(enrolments).to_series(),
            "name": rosters.get_names(enrolments),
        }
    )
    refresh_if_changed(
        store,
        "caseloads",
        compute_input_hash(Dataset(rows)),
        lambda: caseloads.replace_assignments(store, _iter_assignments(rows)),
    )
    refresh_instructors(feature_store, as_of, roster_date, student_keys)
    profiles.replace_profiles(store, _iter_profiles(feature_store, enrolments, rows.student.tolist()))


def _iter_assignments(rows: pd.DataFrame) -> Iterator[tuple[int, str, str, str | None]]:
    """Yield an assignment for each address in the unparsed `counsellors` of `rows`."""
    parse_cell = cache(parse_addresses)
    columns = rows.student, rows.cohort, rows.counsellors.fillna(""), rows["name"]
    for student_key, cohort, cell, name in zip(*(column.tolist() for column in columns), strict=True):
        for address in parse_cell(cell) or [""]:
            yield student_key, cohort, address, name if isinstance(name, str) else None


def _iter_profiles(
    feature_store: FeatureStore, enrolments: Enrolments, student_keys: Sequence[int]
) -> Iterator[profiles.Profile]:
    """Yield the profiles of `enrolments`, whose students have `student_keys`."""
    roster = feature_store.settings.roster
    if not roster.profile_columns:
        return
    contact_columns = (enrolments.rows.columns[to_storage_name(name)].to_series() for name in roster.contact)
    columns = enrolments.cohort.to_series(), feature_store.rosters.get_units(enrolments), *contact_columns
    for student_key, cohort, unit, *cells in zip(
        student_keys, *(each.tolist() for each in columns), strict=True
    ):
        contact = {
            name: cell for name, cell in zip(roster.contact, cells, strict=True) if isinstance(cell, str)
        }
        yield profiles.Profile(
            student_key,
            cohort,
            unit if isinstance(unit, str) else None,
            _encode_json(contact) if contact else None,
        )
