"""Roster: report the corrections that were applied to the enrolments."""

from collections.abc import Iterator
from datetime import date

from eduwatch.checks.finding import CheckName, Finding
from eduwatch.config.roster import ROSTER
from eduwatch.source_data.roster import RosterHistory


def check_roster(rosters: RosterHistory, as_of: date) -> Iterator[Finding]:
    """Yield a finding for each kind of correction in the roster of `rosters` that is effective on `as_of`."""
    enrolments = rosters.get_enrolments(as_of)
    if enrolments.has_corrected_dates.any():
        corrected = enrolments[enrolments.has_corrected_dates]
        yield Finding(
            CheckName.ROSTER,
            ROSTER,
            date.fromordinal(max(int(corrected.starts.max()), 1)),
            f"In the roster, {len(corrected):,} enrolments have a start or end that is over half a year from"
            " the rest of their cohort's, so the cohort's date is used.",
            "Correct those dates in the export.",
        )
    is_active = enrolments.get_active_mask(as_of)
    if len(conflicting := enrolments[enrolments.has_conflicting_dates & is_active]):
        yield Finding(
            CheckName.ROSTER,
            f"{ROSTER} rows",
            date.fromordinal(max(int(enrolments.starts[is_active].min()), 1)),
            f"In the roster, {len(conflicting):,} current students have several rows for one cohort with"
            " conflicting dates, so the row that ends last is used.",
            "Give each student's rows the same start, end and leaving date, or filter them with `where`.",
        )
    is_retained = rosters.get_retained_mask(enrolments, as_of) & is_active
    if is_retained.any():
        yield Finding(
            CheckName.ROSTER,
            f"{ROSTER} term",
            date.fromordinal(int(enrolments.rows.day_ordinals[is_retained].max())),
            f"The roster lists a term that has not begun, and no longer the running one. Its"
            f" {is_retained.sum():,} students stay current until it ends, as they were last listed.",
            "To record withdrawals and new counsellors meanwhile, export both terms.",
        )
