"""Recognize the features that measure a known behaviour, which a digest can state as a sentence."""

from typing import Literal

from eduwatch.config.features import FeatureSettings
from eduwatch.config.sources import SourceSettings
from eduwatch.formatting import normalize_name

Behaviour = Literal[
    "days_offline", "active_days", "missing_work", "submitted_work", "mean_mark", "attendance", "absences"
]

# By source kind, aggregate, column and `where`.
_BEHAVIOURS: dict[tuple[str | None, str, str, str], Behaviour] = {
    ("activity", "days_since", "", ""): "days_offline",
    ("activity", "active_days", "", ""): "active_days",
    ("coursework", "count", "", "state = 'missing'"): "missing_work",
    ("coursework", "count", "", "state = 'missing' AND due IS NOT MISSING"): "missing_work",
    ("coursework", "count", "", "state IN ('submitted', 'late')"): "submitted_work",
    ("coursework", "mean", "percent", ""): "mean_mark",
    ("attendance", "mean", "attended", ""): "attendance",
    ("attendance", "count", "", "attended = 0"): "absences",
}
# Each key restates its value, so a digest entry gives only one of the two.
_RESTATED_BEHAVIOURS: dict[Behaviour, Behaviour] = {
    "active_days": "days_offline",
    "submitted_work": "missing_work",
    "absences": "attendance",
}


def get_behaviour(feature: FeatureSettings, source: SourceSettings | None) -> Behaviour | None:
    """Return the behaviour that `feature` of `source` measures up to the present, or None."""
    if not source or feature.offset or (feature.window and source.kind == "coursework"):
        return None
    column = normalize_name(feature.column or "")
    return _BEHAVIOURS.get((source.kind, feature.aggregate, column, str(feature.where or "")))


def get_topic_key(feature: FeatureSettings, source: SourceSettings | None) -> object:
    """Return a key that `feature` of `source` shares with the features that restate it."""
    if behaviour := get_behaviour(feature.model_copy(update={"offset": 0}), source):
        return feature.source, _RESTATED_BEHAVIOURS.get(behaviour, behaviour)
    return feature.source, feature.column, feature.where, feature.aggregate == "days_since"
