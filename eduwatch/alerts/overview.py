"""Compute the overview: pooled counts of the students who were named, answered and are waiting.

Running and ended cohorts are reported apart, and a student has one week, unit and course. So no two groups
of a section overlap, and pooling leaves no small group to be recovered from the totals.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date

import pandas as pd

from eduwatch.errors import Problem
from eduwatch.features.feature_store import FeatureStore
from eduwatch.features.training import get_outcomes
from eduwatch.report.pooling import MIN_GROUP_SIZE, SMALL_GROUPS, build_group_masks
from eduwatch.store import overview
from eduwatch.store.overview import ContactDay, GroupFigures, Overview

DIMENSIONS = ("week", "unit", "course")
_ENROLMENT_KEY = ["student", "cohort"]


def compute_overview(feature_store: FeatureStore, as_of: date) -> Overview:
    """Return the overview of the store of `feature_store` on `as_of`."""
    store, channels = feature_store.repository.store, feature_store.settings.primary_channels
    running_cohorts = feature_store.get_current_cohort_names(as_of)
    with store.read_transaction():
        progress = overview.list_alert_progress(store, channels, running_cohorts)
        contacts = pd.DataFrame(overview.list_contact_days(store), columns=ContactDay._fields)
    figures: list[GroupFigures] = []
    if len({alert.student for alert in progress}) >= MIN_GROUP_SIZE:
        alerts = pd.DataFrame(progress).astype({"is_open": bool, "named_entry": float, "answer_entry": float})
        # As in routing, a digest that names one alert of an episode names the student for all of them.
        alerts["is_named"] = alerts.groupby([*_ENROLMENT_KEY, "episode"]).named_entry.transform("count") > 0
        figures += _iter_named_figures(_select_named_students(alerts[alerts.is_named], contacts))
        figures += _iter_queue_figures(alerts[alerts.is_open & ~alerts.is_named])
        figures += _iter_origin_figures(alerts[alerts.is_named].set_index("student"))
    with suppress(Problem):  # An outcome source that cannot be read has no known outcomes.
        figures += _iter_outcome_figures(feature_store, as_of, running_cohorts)
    return Overview(as_of, figures)


def _select_named_students(alerts: pd.DataFrame, contacts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each student and cohort in `alerts`, with the first later one of `contacts`."""
    students = (
        alerts.sort_values("named_entry", kind="stable")
        .groupby(_ENROLMENT_KEY, as_index=False)
        .agg(
            **{name: (name, "first") for name in ("unit", "course", "named_entry", "named_day")},
            **{name: (name, "max") for name in ("answer_entry", "is_open")},
        )
    )
    pairs = students.reset_index().merge(contacts.astype({"student": int}))
    first_contacts = pairs[pairs.entry > pairs.named_entry].sort_values("entry").drop_duplicates("index")
    delays = pd.to_datetime(first_contacts.day) - pd.to_datetime(first_contacts.named_day)
    students["days_to_contact"] = delays.dt.days.set_axis(first_contacts["index"])
    students["is_answered"] = (
        students.answer_entry > students.named_entry
    ) | students.days_to_contact.notna()
    return students.assign(week=_format_weeks(students.named_day)).set_index("student")


def _format_weeks(days: pd.Series) -> pd.Series:
    """Return the Monday of each of the ISO dates `days`."""
    dates = pd.to_datetime(days)
    return (dates - pd.to_timedelta(dates.dt.day_of_week, "D")).dt.strftime("%Y-%m-%d")


def _split_groups(rows: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Split `rows`, which are indexed by student, into the reportable groups of `column`."""
    groups = {name: rows[mask.to_numpy()] for name, mask in build_group_masks(rows[column]).items()}
    return groups or ({SMALL_GROUPS: rows} if rows.index.nunique() >= MIN_GROUP_SIZE else {})


def _iter_groups(students: pd.DataFrame, prefix: str) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the section, name and rows of the whole of `students`, and of each group in `DIMENSIONS`."""
    if students.index.nunique() < MIN_GROUP_SIZE:
        return
    yield prefix, "", students
    for dimension in DIMENSIONS:
        if students[dimension].notna().any():
            for group, rows in _split_groups(students, dimension).items():
                yield f"{prefix}_by_{dimension}", group, rows


def _iter_named_figures(students: pd.DataFrame) -> Iterator[GroupFigures]:
    for section, group, rows in _iter_groups(students, "named"):
        delays = rows.days_to_contact.dropna()
        yield GroupFigures(
            section,
            group,
            len(rows),
            answered=int(rows.is_answered.sum()),
            median_days_to_contact=float(delays.median())
            if delays.index.nunique() >= MIN_GROUP_SIZE
            else None,
            awaiting_answer=int((rows.is_open & ~rows.is_answered).sum()),
        )


def _iter_queue_figures(alerts: pd.DataFrame) -> Iterator[GroupFigures]:
    """Yield the counts of the students behind `alerts`, which are open and in no digest yet."""
    students = alerts.groupby(_ENROLMENT_KEY)[["unit", "course", "raised_day"]].first().droplevel("cohort")
    for section, group, rows in _iter_groups(
        students.assign(week=_format_weeks(students.raised_day)), "queued"
    ):
        yield GroupFigures(section, group, len(rows))


def _iter_origin_figures(alerts: pd.DataFrame) -> Iterator[GroupFigures]:
    for group, rows in _split_groups(alerts, "origin").items():
        verdicts = rows.verdict
        yield GroupFigures(
            "origin",
            group,
            verdicts.index.nunique(),
            helpful=verdicts.index[verdicts == "helpful"].nunique(),
            already_knew=verdicts.index[verdicts == "already-knew"].nunique(),
            wrong=verdicts.index[verdicts == "wrong"].nunique(),
        )


def _iter_outcome_figures(
    feature_store: FeatureStore, as_of: date, running_cohorts: Sequence[str]
) -> Iterator[GroupFigures]:
    """Yield the outcomes of the named students, and of the others, in the cohorts that have ended."""
    store, settings = feature_store.repository.store, feature_store.settings
    ended_cohorts = feature_store.get_cohorts(as_of).keys() - set(running_cohorts)
    if not settings.outcome or not (
        named := overview.list_named_students(store, settings.primary_channels, ended_cohorts)
    ):
        return
    outcomes = pd.concat(
        {cohort: get_outcomes(feature_store, cohort, as_of) for cohort in sorted(dict(named))},
        names=["cohort"],
    )
    is_named = outcomes.index.isin(named)
    named_students, other_students = (outcomes[mask].reset_index("cohort") for mask in (is_named, ~is_named))
    for group, rows in _split_groups(named_students, "cohort").items():
        figures = GroupFigures("ended_cohort", group, len(rows), with_outcome=int(rows.outcome.sum()))
        others = other_students[other_students.cohort.isin(rows.cohort)]
        if others.index.nunique() >= MIN_GROUP_SIZE:
            figures = figures._replace(
                other_students=len(others), others_with_outcome=int(others.outcome.sum())
            )
        yield figures
