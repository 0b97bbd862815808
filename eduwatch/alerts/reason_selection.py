"""Select the features that explain a model's alert on a student."""

from collections.abc import Iterable
from functools import cached_property

import pandas as pd

from eduwatch.conditions import parse
from eduwatch.config.behaviours import get_behaviour
from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings
from eduwatch.models.effect_size import build_feature_conditions
from eduwatch.models.execution import CohortSnapshot

MAX_COMPARISONS = 3
# A student is compared with classmates only if more than this share of them have a value.
MIN_COVERAGE = 0.5


def deduplicate_by_topic(features: Iterable[str], settings: Settings) -> list[str]:
    """Keep the first of the `features` that share a topic, such as the mean and minimum of one column."""
    feature_by_topic: dict[object, str] = {}
    for name in features:
        feature_by_topic.setdefault(settings.topics.get(name, name), name)
    return list(feature_by_topic.values())


class ReasonSelector:
    """Selects reasons among the features of `cohort`. `row` is a row index of its frame."""

    def __init__(self, cohort: CohortSnapshot) -> None:
        self.cohort, self.settings = cohort, cohort.settings
        values_by_name = {name: cohort.data.frame[name].to_numpy() for name in cohort.data.frame.columns}
        # Lists, because reading single elements of an array is several times slower.
        self._deviation = {str(name): column.tolist() for name, column in cohort.data.deviation.items()}
        self._is_missing = {name: pd.isna(values).tolist() for name, values in values_by_name.items()}
        self.sparse_features = {
            name
            for name, values in values_by_name.items()
            if pd.notna(values).sum() <= MIN_COVERAGE * len(values)
        }
        self.behaviours = {
            name: get_behaviour(feature, self.settings.sources.get(str(feature.source)))
            for name, feature in self.settings.features.items()
        }
        self._background_features = _find_background_features(self.settings)
        self._absolute_features = _find_absolute_features(self.settings)

    @cached_property
    def _clear_differences(self) -> dict[str, list[bool]]:
        """By feature, a mask of the students who differ from the median by its `min_difference`."""
        frame = self.cohort.data.frame
        conditions = build_feature_conditions(frame[self.settings.live_features], self.settings)
        return {name: parse(condition).holds(frame).tolist() for name, condition in conditions.items()}

    def differs_clearly(self, name: str, row: int) -> bool:
        """Return whether `row` differs from the median of `name` by at least its `min_difference`."""
        return name in self._clear_differences and self._clear_differences[name][row]

    def sort_by_deviation(self, row: int, features: Iterable[str]) -> list[str]:
        """Return `features` in descending order of the adverse deviation of `row`."""
        return sorted(
            features, key=lambda name: -self._deviation[name][row] if name in self._deviation else 0
        )

    def select_adverse(self, row: int, features: Iterable[str]) -> list[str]:
        """Return the first `features` that deviate towards their `concern`, or are missing only for `row`."""

        def is_adverse(name: str) -> bool:
            if name not in self._deviation:
                return True
            if self._is_missing[name][row]:
                return name not in self.sparse_features
            return bool(self._deviation[name][row] > 0)

        def get_sort_key(name: str) -> tuple[bool, ...]:
            # The first reason opens the entry, so it should be recent, clear and specific.
            return (
                bool(self._is_missing[name][row] or self.settings.features[name].offset),
                not self.differs_clearly(name, row),
                self.behaviours[name] is None,
                self.behaviours[name] not in ("missing_work", "days_offline")
                or not self.differs_clearly(name, row),
            )

        ordered = sorted(filter(is_adverse, self._select_reasons(row, features)), key=get_sort_key)
        if ordered and self.differs_clearly(ordered[0], row):  # A slight difference adds only length.
            ordered = [
                name
                for name in ordered
                if self.differs_clearly(name, row)
                or (self.settings.features[name].concern and not self.behaviours[name])
            ]
        return deduplicate_by_topic(ordered, self.settings)[:MAX_COMPARISONS]

    def select_most_adverse(self, row: int, features: Iterable[str]) -> list[str]:
        """Return the most adverse of `features` for `row`; if none is adverse, the least favourable one."""
        ranked = self._select_reasons(row, self.sort_by_deviation(row, dict.fromkeys(features)))
        return self.select_adverse(row, ranked) or ranked[:1]

    def _select_reasons(self, row: int, features: Iterable[str]) -> list[str]:
        """Return the `features` that can explain a model's alert on `row`, as absolute ones if possible."""
        return [
            name
            for name in (self._absolute_features.get(feature, feature) for feature in features)
            if name not in self._background_features
            and not self.settings.features[name].auxiliary
            and not (
                name in self.sparse_features
                and (self._is_missing[name][row] or self.settings.features[name].relative)
            )
        ]


def _find_background_features(settings: Settings) -> set[str]:
    """Return the features that read only the roster. If all do, the roster also holds behaviour: none."""
    background = {name for name in settings.features if settings.get_feature_sources(name) == {ROSTER}}
    return background if set(settings.live_features) - background else set()


def _find_absolute_features(settings: Settings) -> dict[str, str]:
    """Map each relative feature to the feature that differs from it only in `relative` and `label`."""
    return {
        name: other_name
        for name, feature in settings.features.items()
        if feature.relative
        for other_name, other in settings.features.items()
        if other == feature.model_copy(update={"relative": False, "label": other.label})
    }
