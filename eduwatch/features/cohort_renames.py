"""Detect that the roster has renamed a cohort, and move its alerts to the new name."""

from datetime import date

from eduwatch.features.feature_store import FeatureStore
from eduwatch.source_data.roster import RosterHistory
from eduwatch.store import alerts

# The students under both names must exceed this share of those under either name.
MIN_SHARED_STUDENT_SHARE = 0.5


def apply_cohort_renames(feature_store: FeatureStore, as_of: date) -> None:
    """Move the alerts of each cohort that has unfinished ones and is listed under a new name on `as_of`."""
    store = feature_store.repository.store
    if not feature_store.settings.roster.cohort:
        return
    for old_name in alerts.get_unfinished_cohorts(store) - feature_store.get_cohorts(as_of).keys():
        if (new_name := _find_new_name(feature_store, old_name, as_of)) is not None:
            alerts.rename_cohort(store, old_name, new_name)


def _find_new_name(feature_store: FeatureStore, old_name: str, as_of: date) -> str | None:
    """Return the cohort on `as_of` that replaced `old_name`, with its dates and most of its students.

    A cohort with other dates is a new term. One that was listed beside `old_name` is another course.
    """
    rosters = feature_store.rosters
    earlier_dates = sorted(
        {version.day for version in rosters.versions.imports if version.day < as_of}, reverse=True
    )
    last_date = next((day for day in earlier_dates if old_name in feature_store.get_cohorts(day)), None)
    if last_date is None:
        return None
    old_cohorts = feature_store.get_cohorts(last_date)
    old_cohort, old_students = old_cohorts[old_name], _get_students(rosters, old_name, last_date)
    shared_shares = {}
    for name, cohort in feature_store.get_cohorts(as_of).items():
        if name not in old_cohorts and (cohort.starts, cohort.ends) == (old_cohort.starts, old_cohort.ends):
            students = _get_students(rosters, name, as_of)
            shared_shares[name] = len(students & old_students) / len(students | old_students)
    new_name = max(shared_shares, key=shared_shares.__getitem__, default=None)
    return new_name if new_name is not None and shared_shares[new_name] > MIN_SHARED_STUDENT_SHARE else None


def _get_students(rosters: RosterHistory, cohort_name: str, as_of: date) -> set[str]:
    enrolments = rosters.get_enrolments(as_of)
    return set(enrolments.student[enrolments.get_cohort_mask([cohort_name])].to_series())
