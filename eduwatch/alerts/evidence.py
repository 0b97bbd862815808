"""Build the evidence that shows why an origin matched a student."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from eduwatch.alerts import predicates
from eduwatch.alerts.occurrences import compute_watermarks
from eduwatch.alerts.reason_selection import MAX_COMPARISONS, MIN_COVERAGE, ReasonSelector
from eduwatch.conditions import parse
from eduwatch.config.rules import WrittenRule
from eduwatch.config.workspace_config import WorkspaceConfig
from eduwatch.features.contributing_rows import find_students_with_rows
from eduwatch.formatting import to_json_value
from eduwatch.models.cohort_shift import is_rate_transferable
from eduwatch.models.execution import CohortSnapshot, ModelRun
from eduwatch.source_data.identifiers import to_storage_name
from eduwatch.store.evidence import Evidence, FeatureComparison

# An outcome rate from fewer earlier students than this is too uncertain to quote.
MIN_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class _Peers:
    """A feature's `values` in a cohort or course. `median` is None unless most students have a value."""

    values: np.ndarray
    median: float | None

    @cached_property
    def sorted_values(self) -> np.ndarray:
        return np.sort(self.values[pd.notna(self.values)])


class EvidenceBuilder:
    """Builds evidence for one cohort snapshot. `row` and `rows` are row indices of its frame."""

    def __init__(self, cohort: CohortSnapshot, config: WorkspaceConfig) -> None:
        self.cohort, self.config, self.settings = cohort, config, config.settings
        self.values = {name: cohort.data.frame[name].to_numpy() for name in cohort.data.frame.columns}
        self._selector = ReasonSelector(cohort)
        self._get_peers, self._compare_value = cache(self._find_peers), cache(self._compare_with_peers)
        self._students_with_rows: dict[str, set[int]] = {}
        self._item_cache: dict[str, list[tuple[Any, Any, Any]]] = {}
        self._by_course = cohort.snapshot.course_features
        self._course_values = {name: column.to_numpy() for name, column in self._by_course.frame.items()}
        self._worst_course_rows = self._by_course.select_rows(list(self.values), None, cohort.data.frame)

    def build_for_model(self, origin: str, rows: np.ndarray) -> list[Evidence]:
        """Return the evidence of the model `origin` for each of `rows`."""
        if self.cohort.runs[origin].rules:
            return self._build_for_learner(origin, rows)
        features, contributions = (
            self.settings.get_model_features(origin),
            self.cohort.runs[origin].contributions,
        )
        return [
            self._compare_features(
                row,
                self._selector.select_adverse(row, _rank_contributions(contributions, row))
                or self._selector.select_most_adverse(row, features),
            )
            for row in rows.tolist()
        ]

    def build_for_rule(self, origin: str, rule: WrittenRule, rows: np.ndarray) -> list[Evidence]:
        """Return the evidence of `rule`, whose name is `origin`, for each of `rows`."""
        # Only features that the rule reads: a recipient in `to` is not authorized to see the others.
        condition_features = [
            name for name in self.config.get_rule_features(origin) if name in rule.condition.names
        ]
        condition_features = [
            name for name in condition_features if not self.settings.features[name].auxiliary
        ] or condition_features
        # An absolute and a relative feature often share a label; prefer the absolute one.
        absolute_first = sorted(condition_features, key=lambda name: self.settings.features[name].relative)
        labels = [self.settings.get_label(name) for name in absolute_first]
        features = [absolute_first[labels.index(label)] for label in dict.fromkeys(labels)]
        models = [] if rule.to else sorted(self.config.get_rule_models(origin))
        model_features = [name for model in models for name in self.settings.get_model_features(model)]
        condition_frame = predicates.get_condition_columns(
            rule.condition, self.cohort, same_course=rule.same_course
        ).iloc[rows]
        condition_columns = {str(name): column.tolist() for name, column in condition_frame.items()}
        course_rows = self._worst_course_rows | self._by_course.select_rows(
            (), rule.condition if rule.same_course else None, self.cohort.data.frame
        )
        placeholder_columns = {
            name: self._get_placeholder_column(name, course_rows)[rows].tolist() for name in rule.placeholders
        }
        base_evidence = Evidence(
            comparisons={},
            values={},
            condition=str(rule.condition),
            message_template=rule.then,
            message_features=[name for name in features if name in rule.placeholders],
            action_template=rule.action or "",
            outcome_rates=self._compute_outcome_rates(rule),
            urgent=rule.urgent,
            placeholder_formats={
                name: value_format for name in rule.placeholders if (value_format := self._get_format(name))
            },
        )
        watermarks = (
            compute_watermarks(rule.condition, self.cohort, rows) if rule.urgent else [{}] * len(rows)
        )
        return [
            base_evidence._replace(
                watermarks=watermarks[index],
                comparisons=self._compare_features(
                    row, features or self._selector.select_most_adverse(row, model_features), course_rows
                ).comparisons,
                values={name: to_json_value(column[index]) for name, column in condition_columns.items()},
                placeholder_values={
                    name: to_json_value(column[index]) for name, column in placeholder_columns.items()
                },
            )
            for index, row in enumerate(rows.tolist())
        ]

    def _get_placeholder_column(self, placeholder: str, course_rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return `placeholder` for every student. A per-course feature is read at its `course_rows`."""
        name, _, column = placeholder.partition(".")
        if name in course_rows and column == "course":
            return self._by_course.take_courses(course_rows[name])
        if placeholder in course_rows:
            return self._by_course.take_values(name, course_rows[name])
        return predicates.get_column(placeholder, self.cohort, as_text=True).to_numpy(object)

    def _get_format(self, placeholder: str) -> str | None:
        """Return "share" or "date" if `placeholder` is displayed as one."""
        name, _, column = placeholder.partition(".")
        if name not in self.settings.features:
            return None
        if not column:
            return "share" if self.settings.is_share_feature(name) else None
        source = self.settings.sources.get(str(self.settings.features[name].source))
        return "date" if source and source.kind == "coursework" and to_storage_name(column) == "due" else None

    def _compute_outcome_rates(self, rule: WrittenRule) -> Sequence[int]:
        """Return the outcome percentages of earlier students, matching `rule` and overall, or ()."""
        if (
            not self.settings.outcome
            or not rule.condition.names <= self.values.keys()
            or len(rule.condition.names.intersection(self.settings.course_features)) > 1
            or not self.cohort.training_data
        ):
            return ()
        training_data = self.cohort.training_data
        matches, outcomes = rule.condition.holds(training_data.features), training_data.target
        if matches.sum() < MIN_SAMPLE_SIZE or not is_rate_transferable(
            training_data,
            self.cohort.cohort,
            selected=matches,
            training_scores=matches,
            current_scores=rule.condition.holds(self.cohort.data.frame),
        ):
            return ()
        return _to_percentages(outcomes[matches].mean(), outcomes.mean())

    def _can_quote_probabilities(self, run: ModelRun, rows: np.ndarray) -> bool:
        """Return whether earlier cohorts support the probabilities that the learner's `run` gives `rows`."""
        training_data = self.cohort.training_data
        assert training_data and run.rules and run.job and run.job.training and run.outputs is not None
        if len(training_data.target) < MIN_SAMPLE_SIZE or not len(rows):
            return False
        if self.settings.models[run.model].outcome:  # A digest has words only for the workspace's outcome.
            return False
        current_scores = run.outputs["probability"].to_numpy()
        training_scores = run.rules.probability(run.job.training.frame).to_numpy()
        return is_rate_transferable(
            training_data,
            self.cohort.cohort,
            selected=training_scores >= current_scores[rows].min(),
            training_scores=training_scores,
            current_scores=current_scores,
        )

    def _build_for_learner(self, origin: str, rows: np.ndarray) -> list[Evidence]:
        run = self.cohort.runs[origin]
        rule_set, outputs, training_data = run.rules, run.outputs, self.cohort.training_data
        assert rule_set and outputs is not None and training_data
        rule_features = [sorted(parse(rule.condition).names) for rule in rule_set.rules]
        probability, outcomes = outputs["probability"].to_numpy(), training_data.target
        overall_rate = outcomes.mean() if self._can_quote_probabilities(run, rows) else None
        model_features, evidence = self.settings.get_model_features(origin), []
        reasons = rule_set.reasons(self.cohort.data.frame.iloc[rows])
        for row, rule_indices in zip(rows.tolist(), reasons, strict=True):
            features = [
                name for i in rule_indices for name in self._selector.sort_by_deviation(row, rule_features[i])
            ]
            if self.settings.models[origin].relative:  # Then a clear difference is part of the condition.
                features += [name for name in model_features if self._selector.differs_clearly(name, row)]
            selected = self._selector.select_adverse(row, features) or self._selector.select_most_adverse(
                row, model_features
            )
            conditions = [rule_set.rules[i].condition for i in rule_indices[:MAX_COMPARISONS]]
            tested_features = [name for i in rule_indices[:MAX_COMPARISONS] for name in rule_features[i]]
            evidence.append(
                self._compare_features(row, selected)._replace(
                    values={
                        name: to_json_value(self.values[name][row]) for name in (*tested_features, *selected)
                    },
                    condition=" AND ".join(f"({c})" if len(conditions) > 1 else c for c in conditions),
                    outcome_rates=()
                    if overall_rate is None
                    else _to_percentages(probability[row], overall_rate),
                )
            )
        return evidence

    def _compare_features(
        self, row: int, features: Iterable[str], course_rows: Mapping[str, np.ndarray] | None = None
    ) -> Evidence:
        """Compare `features` of `row` with classmates: per course, those of the course in `course_rows`."""
        course_rows, comparisons = course_rows or self._worst_course_rows, {}
        for name in features:
            if name in course_rows and course_rows[name][row] >= 0:
                comparisons[name] = self._compare_with_course(name, course_rows[name][row])
            else:
                comparisons[name] = self._compare_value(name, to_json_value(self.values[name][row]), None)
            if comparisons[name].value is not None and self._has_no_rows(name, row):
                comparisons[name] = comparisons[name]._replace(has_no_rows=True)
            if comparisons[name].behaviour == "missing_work" and comparisons[name].value:
                comparisons[name] = self._add_missing_item(comparisons[name], name, row)
        return Evidence(comparisons, {name: comparison.value for name, comparison in comparisons.items()})

    def _add_missing_item(self, comparison: FeatureComparison, name: str, row: int) -> FeatureComparison:
        """Add to `comparison` the latest piece of work that the feature `name` counts for `row`."""
        if name in self.settings.course_features:  # Its latest piece may be of another course than `course`.
            return comparison
        if name not in self._item_cache:
            columns = [
                self.cohort.snapshot.get_source_row_value(name, column)
                for column in ("title", "due", "course")
            ]
            self._item_cache[name] = list(
                zip(*(map(to_json_value, column) for column in columns), strict=True)
            )
        item, due, course = self._item_cache[name][row]
        return comparison._replace(item=item, due=due, item_course=course)

    def _has_no_rows(self, name: str, row: int) -> bool:
        """Return whether `name` is a `days_since` over the whole term, and `row` has no source row for it."""
        feature, cohort = self.settings.features[name], self.cohort
        if feature.aggregate != "days_since" or feature.window or feature.offset:
            return False
        if name not in self._students_with_rows:
            self._students_with_rows[name] = find_students_with_rows(
                cohort.feature_store, cohort.cohort, cohort.as_of, name
            )
        return row not in self._students_with_rows[name]

    def _compare_with_course(self, name: str, course_row: int) -> FeatureComparison:
        value, course = self._course_values[name][course_row], self._by_course.courses[course_row]
        return self._compare_value(name, to_json_value(value), course)._replace(course=course)

    def _find_peers(self, name: str, course: str | None) -> _Peers:
        """Return the values of the feature `name` in `course`, or in the cohort if that is None."""
        if course is None:
            median = None if name in self._selector.sparse_features else self.cohort.medians[name]
            return _Peers(self.values[name], median)
        values = self._by_course.get_course_values(name, course)
        is_covered = np.count_nonzero(~np.isnan(values)) > MIN_COVERAGE * len(values)
        return _Peers(values, float(np.nanmedian(values)) if is_covered else None)

    def _compare_with_peers(self, name: str, value: Any, course: str | None) -> FeatureComparison:
        peers = self._get_peers(name, course)
        label, feature = self.settings.get_label(name), self.settings.features[name]
        if not feature.relative:
            behaviour = self._selector.behaviours[name]
            return FeatureComparison(
                label,
                value,
                to_json_value(peers.median),
                self.settings.is_share_feature(name),
                behaviour=behaviour,
                window=feature.window if behaviour else None,
            )
        if value is None:
            return FeatureComparison(label)
        values = peers.sorted_values
        classmate_count = max(len(values) - 1, 1)
        return FeatureComparison(
            label,
            value,
            percent_above=int(100 * (len(values) - values.searchsorted(value, "right")) / classmate_count),
            percent_below=int(100 * values.searchsorted(value) / classmate_count),
        )


def _rank_contributions(contributions: pd.DataFrame | None, row: int) -> list[str]:
    """Return the features with positive `contributions` to the risk of `row`, the largest first."""
    if contributions is None:
        return []
    values = contributions.iloc[row]
    return list(values[values > 0].sort_values(ascending=False, kind="stable").index)


def _to_percentages(*shares: float) -> list[int]:
    return [round(100 * float(share)) for share in shares]
