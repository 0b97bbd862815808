"""Select the feature histories that a student's page shows: overall, and for each course."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eduwatch.config.settings import Settings
from eduwatch.i18n import Translate
from eduwatch.store import course_records, student_records
from eduwatch.store.alerts import get_latest_evidence
from eduwatch.store.course_records import CourseValues, MissingItem
from eduwatch.store.student_records import FeatureValues
from eduwatch.web.student_status import StudentStatus
from eduwatch.web.trend_charts import Trend, TrendPoint

History = Sequence[FeatureValues | CourseValues]


class StudentMeasures(NamedTuple):
    """`groups` maps a cohort and a course ("" for overall) to trends by feature name.

    `charts` are those on which an alert, live or closed, was based.
    """

    groups: dict[tuple[str, str], dict[str, Trend]]
    charts: list[Trend]
    missing_work: list[MissingItem]


def load_measures(student: StudentStatus, settings: Settings, translate: Translate) -> StudentMeasures:
    """Return the measures of `student` in the cohorts in which the viewer is their counsellor."""
    names = [
        name
        for name in settings.live_features
        if not settings.features[name].auxiliary and _resolve_base_feature(name, settings) == name
    ]
    groups = {}
    for cohort, course, history in _iter_histories(student):
        trends = (
            Trend(name, cohort, course, _extract_points(history, name), settings, translate)
            for name in names
            if (name in settings.course_features) == bool(course)
        )
        if known_trends := {trend.name: trend for trend in trends if trend.has_values}:
            groups[cohort, course] = known_trends
    charts = (
        groups.get((cohort, course), {}).get(_resolve_base_feature(name, settings))
        for cohort, course, name in _iter_alert_features(student)
        if name in settings.features
    )
    return StudentMeasures(
        groups,
        [chart for chart in dict.fromkeys(charts) if chart and chart.is_numeric],
        course_records.get_missing_work(student.caseload.store, student.student_key, student.cohorts),
    )


def _iter_histories(student: StudentStatus) -> Iterator[tuple[str, str, History]]:
    """Yield each cohort's overall history, and that of each course in its latest snapshot."""
    store, student_key = student.caseload.store, student.student_key
    overall_records = student_records.get_feature_values(store, student_key)
    course_values = course_records.get_course_values(store, student_key)
    for cohort in student.cohorts:
        # A day that was run twice counts as it was run last.
        by_date = {record.as_of: record for record in overall_records if record.cohort == cohort}
        yield cohort, "", [by_date[as_of] for as_of in sorted(by_date)]
        by_course = defaultdict(list)
        for record in (record for record in course_values if record.cohort == cohort):
            by_course[record.course].append(record)
        last_date = max((history[-1].as_of for history in by_course.values()), default=None)
        for course, history in sorted(by_course.items()):
            if history[-1].as_of == last_date:
                yield cohort, course, history


def _extract_points(history: History, name: str) -> list[TrendPoint]:
    return [TrendPoint(record.as_of, record.values.get(name), record.medians.get(name)) for record in history]


def _iter_alert_features(student: StudentStatus) -> Iterator[tuple[str, str, str]]:
    """Yield the cohort, course and name of each feature in the evidence of live, then of closed, alerts."""
    latest = get_latest_evidence(student.caseload.store, (alert.id for alert in student.alerts))
    for alert in (*student.live_alerts, *reversed(student.alerts)):
        for name, comparison in latest[alert.id].evidence.comparisons.items():
            yield alert.cohort, "" if isinstance(comparison, str) else comparison.course or "", name


def _resolve_base_feature(name: str, settings: Settings) -> str:
    """Return the underlying feature if `name` is only its percentile, and otherwise `name`."""
    feature = settings.features[name]
    base_feature = str(feature.formula).strip("`")
    return (
        base_feature if feature.relative and feature.formula and base_feature in settings.features else name
    )
