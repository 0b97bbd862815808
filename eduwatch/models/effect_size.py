"""Build the condition that a student differs from the cohort's median by enough to be alerted on.

A ranking has a top even in a cohort in which every student does well, so thresholds are in the units of
each feature, never in standard deviations.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from eduwatch.conditions import literal, quote_name
from eduwatch.config.features import FeatureSettings
from eduwatch.config.roster import ROSTER
from eduwatch.config.settings import Settings

_MIN_PERCENTILE_DIFFERENCE = 45
_MIN_DAYS_SINCE_DIFFERENCE = 7
# Counts vary more between students than levels such as marks and attendance rates do.
_MIN_DIFFERENCE_BY_COUNT_AGGREGATE = {"active_days": 3, "count": 1, "distinct": 1, "sum": 0}
_COUNT_DIFFERENCE_RATIOS = {"low": 0.6, "high": 1.0}
_LEVEL_DIFFERENCE_RATIO = 1 / 3


def build_effect_size_condition(frame: pd.DataFrame, settings: Settings) -> str | None:
    """Return a condition that holds where a value in `frame` is `min_difference` worse than the median.

    `frame` has a model's features, which `settings` defines. Returns None if none is numeric.
    """
    return " OR ".join(build_feature_conditions(frame, settings).values()) or None


def build_feature_conditions(frame: pd.DataFrame, settings: Settings) -> dict[str, str]:
    """Return the part of `build_effect_size_condition` for each feature in `frame` that has one."""
    numbers = frame.select_dtypes("number").replace([np.inf, -np.inf], np.nan)
    medians = numbers[_select_features(list(numbers.columns), settings)].median().dropna()
    return {
        str(name): " OR ".join(_iter_comparisons(str(name), settings.features[str(name)], float(median)))
        for name, median in medians.items()
    }


def _select_features(names: list[str], settings: Settings) -> list[str]:
    """Return those of `names` that can justify an alert, and any with an explicit `min_difference`.

    A percentile yields to the feature that it ranks, an auxiliary feature to the others, a feature without
    `concern` to those with one, and a roster column to features that a source measures.
    """
    features = settings.features
    selected = [
        name
        for name in names
        if not (features[name].relative and settings.get_input_features(name) & set(names) - {name})
    ]
    selected = [name for name in selected if not features[name].auxiliary] or selected
    selected = [name for name in selected if features[name].concern] or selected
    selected = [name for name in selected if settings.get_feature_sources(name) != {ROSTER}] or selected
    return [name for name in names if name in selected or features[name].min_difference is not None]


def _iter_comparisons(name: str, feature: FeatureSettings, median: float) -> Iterator[str]:
    """Yield a comparison of `name` with a threshold for each direction of concern of `feature`."""
    for direction, operator, sign in (("low", "<", -1), ("high", ">", 1)):
        if feature.concern in (direction, None):
            difference = _get_min_difference(feature, direction, abs(median))
            threshold = literal(round(median + sign * difference, 6) if difference else median)
            yield f"{quote_name(name)} {operator}{'=' if difference else ''} {threshold}"


def _get_min_difference(feature: FeatureSettings, direction: str, magnitude: float) -> float:
    """Return the `min_difference` of `feature`, or its default for a median of `magnitude`."""
    if feature.min_difference is not None:
        return feature.min_difference
    if feature.relative:
        return _MIN_PERCENTILE_DIFFERENCE
    if feature.aggregate == "days_since":
        return _MIN_DAYS_SINCE_DIFFERENCE
    if feature.aggregate in _MIN_DIFFERENCE_BY_COUNT_AGGREGATE:
        minimum = _MIN_DIFFERENCE_BY_COUNT_AGGREGATE[feature.aggregate]
        return max(minimum, _COUNT_DIFFERENCE_RATIOS[direction] * magnitude)
    return _LEVEL_DIFFERENCE_RATIO * magnitude
