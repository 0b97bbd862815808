"""Compute all features of a set of cohorts on one date."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from eduwatch.checks.checker import DataChecker
from eduwatch.errors import Problem
from eduwatch.features.course_features import CourseFeatures
from eduwatch.features.course_groups import CourseGrouper, sort_distinct
from eduwatch.features.source_features import SourceFeatureCalculator, is_text_feature
from eduwatch.runner.aggregation import PluginAggregator
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.enrolments import Enrolments


class CohortFeatures(NamedTuple):
    """One row of `features` per enrolment. `current` is a mask of the current ones.

    If outcomes end enrolments, `enrolments` also includes students with a known outcome. `errors` has the
    sources whose stored rows cannot be parsed as configured; their features are missing.
    `shadow_errors` has the shadow features that could not be computed.
    """

    enrolments: Enrolments
    current: np.ndarray
    features: pd.DataFrame
    errors: dict[str, Problem]
    course_features: CourseFeatures
    shadow_errors: dict[str, Problem]


def compute_cohort_features(
    resolver: EnrolmentResolver,
    checker: DataChecker | None,
    aggregator: PluginAggregator,
    cohorts: Sequence[str],
    as_of: date,
) -> CohortFeatures:
    """Compute the source, formula and relative features of `cohorts` on `as_of`.

    Values that `checker` distrusts are missing.
    """
    roster, is_current = resolver.rosters.get_enrolments(as_of), resolver.get_current_mask(as_of)
    mask = (
        is_current | ~np.isnan(resolver.get_outcomes(as_of))
        if resolver.outcome_ends_enrolment
        else is_current
    )
    mask = mask & roster.get_cohort_mask(cohorts)
    enrolments, is_current = roster[mask], is_current[mask]
    settings, index = resolver.settings, pd.RangeIndex(len(enrolments))
    grouper = CourseGrouper(resolver, enrolments, as_of)
    source_values: dict[str, pd.Series] = {}
    errors, shadow_errors = {}, dict[str, Problem]()
    for source in settings.feature_sources:
        try:
            calculator = SourceFeatureCalculator(resolver, source, enrolments, as_of, grouper)
            source_values |= calculator.compute_values(aggregator)
            shadow_errors |= calculator.shadow_errors
        except Problem as error:
            errors[source] = error.with_context()  # A copy, whose traceback holds no rows in memory.

    for name, values in source_values.items():
        if checker and (student_ids := checker.get_unknown_students(name, as_of)):
            is_trusted, keys = enrolments.student.find_indices(list(student_ids)) < 0, values.index.to_numpy()
            source_values[name] = values[
                is_trusted[grouper.decode_keys(keys)[0] if settings.features[name].by else keys]
            ]

    course_keys = [source_values[name].index for name in settings.course_features if name in source_values]
    course_index = pd.Index(sort_distinct(np.concatenate([np.empty(0, np.int64), *course_keys])))
    students, course_ids, courses = grouper.decode_keys(course_index.to_numpy())
    peer_keys = 2 * enrolments.cohort.codes.astype(np.int64) + is_current
    course_peer_keys = peer_keys[students] * (course_ids.max(initial=0) + 1) + course_ids
    columns: dict[str, pd.Series] = {}
    for name in settings.sort_features_topologically():
        feature, is_by_course = settings.features[name], name in settings.course_features
        own_index = course_index if is_by_course else index
        if feature.formula:
            inputs = {
                other: columns[other].iloc[students].set_axis(course_index)
                if is_by_course and other not in settings.course_features
                else columns[other]
                for other in feature.formula.names
            }
            columns[name] = feature.formula.values(pd.DataFrame(inputs, own_index))
        else:
            dtype = "str" if is_text_feature(resolver, name) else float
            columns[name] = pd.Series(source_values.get(name), own_index, dtype)
        if feature.relative:
            peer_groups = columns[name].groupby(course_peer_keys if is_by_course else peer_keys, sort=False)
            columns[name] = 100 * (peer_groups.rank() - 0.5) / peer_groups.transform("count")

    by_course = CourseFeatures(
        pd.DataFrame({name: columns[name] for name in settings.course_features}, course_index).reset_index(
            drop=True
        ),
        students,
        courses,
        len(enrolments),
        {name: settings.features[name].concern for name in settings.course_features},
    )
    columns |= {name: pd.Series(by_course.reduce_to_students(name)) for name in settings.course_features}
    features = pd.DataFrame({name: columns[name] for name in settings.features}, index)
    return CohortFeatures(enrolments, is_current, features, errors, by_course, shadow_errors)
