"""Point-in-time access to cohorts, their rosters and their feature values."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from eduwatch.api.dataset import Dataset
from eduwatch.checks.checker import DataChecker
from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.errors import Problem
from eduwatch.features.cohort_features import CohortFeatures, compute_cohort_features
from eduwatch.features.course_features import CourseFeatures
from eduwatch.features.source_features import SourceFeatureCalculator, is_text_feature
from eduwatch.runner.aggregation import PluginAggregator
from eduwatch.runner.registry import PluginRegistry
from eduwatch.source_data.enrolment_resolution import EnrolmentResolver
from eduwatch.source_data.enrolments import NO_END, Enrolments
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.source_data.repository import SourceRepository
from eduwatch.source_data.rows import to_timestamps
from eduwatch.store.columns import group_indices_by_key
from eduwatch.store.database import Store
from eduwatch.store.source_rows import NO_DAY

_MAX_CACHED_STUDENTS = 1_000_000


class Cohort(NamedTuple):
    """A cohort's dates. `ended` and `current_count`, its count of current students, are as of a date."""

    name: str
    starts: date | None
    ends: date | None
    ended: bool
    current_count: int


@dataclass(frozen=True)
class FeatureSnapshot:
    """The features of a cohort's current students, indexed by student ID.

    `get_source_row_value(feature, column)` reads `column` of the row that a min, max or last selected, or of
    the last row that a count included.
    """

    cohort: str
    day: date
    frame: pd.DataFrame
    get_source_row_value: Callable[[str, str], pd.Series]
    course_features: CourseFeatures


class FeatureStore:
    """Computes and caches the features in `settings` from the rows in `store`, as of any date.

    Imports after `last_import` are ignored; None includes all that exist now. A source whose features cannot
    be computed raises `Problem` or, with `collect_errors`, is recorded in `source_errors`, as a shadow
    feature is in `shadow_errors`. `directory` is the workspace whose plugins may add aggregates.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        last_import: int | None = None,
        *,
        collect_errors: bool = False,
        directory: Path | None = None,
    ) -> None:
        self.settings = settings
        self.repository = SourceRepository(store, settings, last_import)
        self.enrolment_resolver = EnrolmentResolver(self.repository)
        self.rosters = self.enrolment_resolver.rosters
        self.checker = DataChecker(self.enrolment_resolver)
        self.source_errors: dict[str, str] = {}
        self.shadow_errors: dict[str, str] = {}
        self._aggregator = PluginAggregator(directory)
        self._collect_errors = collect_errors
        self._feature_cache: dict[tuple[tuple[str, ...], date, bool], CohortFeatures] = {}
        self._cohort_cache: dict[date, dict[str, Cohort]] = {}

    @property
    def registry(self) -> PluginRegistry:
        """The plugins of `directory`, which are discovered once."""
        return self._aggregator.registry

    def get_roster(self, as_of: date) -> pd.DataFrame:
        """Return one row per enrolment in the roster that is effective on `as_of`."""
        enrolments = self.rosters.get_enrolments(as_of)
        return pd.DataFrame(
            {
                "student": enrolments.student.to_series(),
                "cohort": enrolments.cohort.to_series(),
                "name": self.rosters.get_names(enrolments),
                "counsellors": self.rosters.get_counsellors(enrolments),
                "unit": self.rosters.get_units(enrolments),
                "starts": to_timestamps(enrolments.starts),
                "ends": to_timestamps(np.where(enrolments.ends < NO_END, enrolments.ends, NO_DAY)),
                "left": to_timestamps(
                    np.where(enrolments.left <= as_of.toordinal(), enrolments.left, NO_DAY)
                ),
                "current": self.enrolment_resolver.get_current_mask(as_of),
            }
        )

    def get_protected_attributes(self, cohort: str, as_of: date) -> pd.DataFrame:
        """Return the roster's `protected` columns for `cohort`, indexed by student ID."""
        enrolments = self.rosters.get_enrolments(as_of)
        enrolments = enrolments[enrolments.get_cohort_mask([cohort])]
        columns = {
            name: enrolments.rows.columns[to_storage_name(name)].to_series().array
            for name in self.settings.roster.protected
        }
        return pd.DataFrame(columns, build_student_index(enrolments))

    def get_cohorts(self, as_of: date) -> dict[str, Cohort]:
        """Return every cohort in the roster that is effective on `as_of`, sorted by name."""
        if as_of not in self._cohort_cache:
            enrolments, is_current = (
                self.rosters.get_enrolments(as_of),
                self.enrolment_resolver.get_current_mask(as_of),
            )
            cohorts = []
            for code, indices in group_indices_by_key(enrolments.cohort.codes):
                start_ordinals = enrolments.starts[indices][enrolments.starts[indices] != NO_DAY]
                has_start = len(start_ordinals) and self.settings.roster.starts  # Not a late joiner's.
                end_ordinal = int(enrolments.ends[indices].max())
                cohorts.append(
                    Cohort(
                        name=enrolments.cohort.dictionary[code].as_py(),
                        starts=date.fromordinal(start_ordinals.min()) if has_start else None,
                        ends=date.fromordinal(end_ordinal) if end_ordinal < NO_END else None,
                        ended=end_ordinal < as_of.toordinal(),
                        current_count=int(is_current[indices].sum()),
                    )
                )
            self._cohort_cache[as_of] = {cohort.name: cohort for cohort in sorted(cohorts)}
        return self._cohort_cache[as_of]

    def get_current_cohort_names(self, as_of: date) -> list[str]:
        """Return the names of the cohorts that have at least one current student on `as_of`."""
        return [name for name, cohort in self.get_cohorts(as_of).items() if cohort.current_count]

    def get_snapshot(self, cohort: str, as_of: date) -> FeatureSnapshot:
        """Return the features of the students of `cohort` who are current on `as_of`."""
        enrolments, is_current, features, _, course_features, _ = self.get_cohort_features(
            self._select_batch(cohort, as_of), as_of
        )
        mask = is_current & enrolments.get_cohort_mask([cohort])
        frame = features[mask].set_axis(build_student_index(enrolments[mask]))
        by_course = course_features.select_students(mask)
        get_value = partial(self._get_source_row_value, cohort, as_of, by_course)
        return FeatureSnapshot(cohort, as_of, frame, get_value, by_course)

    def get_cohort_features(
        self, cohorts: tuple[str, ...], as_of: date, *, is_checked: bool = True
    ) -> CohortFeatures:
        """Return the features of `cohorts` on `as_of`, computed in one batch and cached.

        With `is_checked`, the values that the data checks distrust are missing.
        """
        cache, key = self._feature_cache, (cohorts, as_of, is_checked)
        if key not in cache:
            while sum(len(cached.enrolments) for cached in cache.values()) > _MAX_CACHED_STUDENTS:
                del cache[next(iter(cache))]
            result = compute_cohort_features(
                self.enrolment_resolver,
                self.checker if is_checked else None,
                self._aggregator,
                cohorts,
                as_of,
            )
            if not self._collect_errors and (
                errors := [*result.errors.values(), *result.shadow_errors.values()]
            ):
                raise errors[0]
            self.shadow_errors |= {name: str(error) for name, error in result.shadow_errors.items()}
            self.source_errors |= {source: str(error) for source, error in result.errors.items()}
            cache[key] = result
        return cache[key]

    def get_current_batches(self, as_of: date) -> list[CohortFeatures]:
        """Return the features of the cohorts that are current on `as_of`, batched as `get_snapshot` does."""
        batches = dict.fromkeys(
            self._select_batch(name, as_of) for name in self.get_current_cohort_names(as_of)
        )
        return [self.get_cohort_features(cohorts, as_of) for cohorts in batches]

    def get_feature_types(self) -> dict[str, Literal["number", "text"]]:
        """Return each feature's type. It is independent of the date, so training and scoring agree."""
        return {
            name: "text" if is_text_feature(self.enrolment_resolver, name) else "number"
            for name in self.settings.features
        }

    def get_feature_lineage(self, student: str, cohort: str, as_of: date) -> dict[str, list[tuple[int, str]]]:
        """Map each feature to the (import ID, file name) pairs of the rows that it reads for `student`."""
        enrolments = self.rosters.get_enrolments(as_of)
        enrolments = enrolments[enrolments.get_cohort_mask([cohort]) & enrolments.student.equals(student)]
        files: dict[str, set[tuple[int, str]]] = {name: set() for name in self.settings.features}
        for source in self.settings.feature_sources:
            calculator = SourceFeatureCalculator(self.enrolment_resolver, source, enrolments, as_of)
            imports = self.repository[source].imports_by_id
            with suppress(Problem):  # A source that cannot be read yields no values, and so has no lineage.
                for name, _, window in calculator.iter_windows(calculator.feature_names):
                    import_ids = window.get_import_ids().tolist()
                    files[name] = {(import_id, imports[import_id].file) for import_id in import_ids}
        return {
            name: sorted(
                {file for input_name in self.settings.get_input_features(name) for file in files[input_name]}
            )
            for name in files
        }

    def _select_batch(self, cohort: str, as_of: date) -> tuple[str, ...]:
        """Return the cohorts that start in the same month as `cohort`, since they read the same rows."""
        months = {
            other.name: other.starts and other.starts.replace(day=1)
            for other in self.get_cohorts(as_of).values()
        }
        return tuple(name for name, month in months.items() if cohort in months and month == months[cohort])

    def _get_source_row_value(
        self,
        cohort: str,
        as_of: date,
        by_course: CourseFeatures,
        name: str,
        column: str,
    ) -> pd.Series:
        """Read the placeholder `{name.column}` for the current students of `cohort`."""
        feature, placeholder = self.settings.features[name], f"{{{name}.{column}}}"
        if not self.settings.has_source_row(name, column):
            raise Problem(
                f"{placeholder} selects no single row; use a column only with a min, max, last or count."
            )
        roster = self.rosters.get_enrolments(as_of, [column] if feature.source == ROSTER else [])
        enrolments = roster[
            self.enrolment_resolver.get_current_mask(as_of) & roster.get_cohort_mask([cohort])
        ]
        index = build_student_index(enrolments)
        if name in by_course.frame:
            courses = by_course.take_courses(by_course.find_worst_rows(name))
            if column == "course":
                return pd.Series(courses, index, "str")
        assert feature.source is not None
        if reason := self.settings.get_restriction_reason(feature.source, column):
            raise Problem(f"The column '{column}' {reason}; remove {placeholder} from the rule.")
        source_view = self.rosters if feature.source == ROSTER else self.repository[feature.source]
        view = self.repository[feature.source]
        is_canonical = to_storage_name(column) in view.source.canonical_columns
        if view.imports and not is_canonical and not source_view.has_column(column):
            raise Problem(f"{feature.source} has no column '{column}'; correct {placeholder} in the rule.")
        calculator = SourceFeatureCalculator(self.enrolment_resolver, feature.source, enrolments, as_of)
        values = calculator.get_source_row_value(name, column)
        if feature.by:
            students, _, row_courses = calculator.course_grouper.decode_keys(values.index.to_numpy(np.int64))
            values = values.set_axis(students)[row_courses == courses[students]]
        return values.reindex(range(len(index))).set_axis(index)


def build_student_index(enrolments: Enrolments) -> pd.Index:
    """Return the student IDs of `enrolments` as an index."""
    index: pd.Index = pd.Index(enrolments.student.to_series(), name="student")
    return index


def build_dataset(frame: pd.DataFrame, settings: Settings, target: pd.Series | None = None) -> Dataset:
    """Wrap the features in `frame` and `target` in a `Dataset`, with each `concern` from `settings`."""
    concern = {name: direction for name in frame.columns if (direction := settings.features[name].concern)}
    return Dataset(frame, target, concern)
