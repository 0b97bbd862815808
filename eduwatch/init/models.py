"""Select the models that the data supports. Only those with an outcome or a `concern` raise alerts."""

from collections import Counter

from eduwatch.conditions import parse
from eduwatch.config.roster import ROSTER
from eduwatch.init.draft import Draft, SettingsTable
from eduwatch.init.roster import DetectedRoster

MIN_STUDENT_COUNT = 30
MIN_MINORITY_OUTCOME_COUNT = 20
# Rankings are least precise early in a term, so the share of students to alert on starts small.
LEARNER_SHARES = {"initial_share": 0.06, "share": 0.16}
INDEX_SHARES = {"initial_share": 0.07, "share": 0.12}
INDEX_SHARE_WITHOUT_TERMS = 0.05
LEARNER_PARAMS = {"max_rules": 40, "ridge": 25}


def add_models(draft: Draft, roster: DetectedRoster, has_rules: bool) -> list[str]:
    """Add models suited to `roster` to `draft`, and return the names of those that raise alerts.

    With `has_rules`, the risk index needs two features with a `concern` to alert, instead of one.
    """
    absolute = {name: feature for name, feature in draft.features.items() if not feature.get("relative")}
    absolute_features = [name for name, feature in absolute.items() if not feature.get("auxiliary")]
    learner_features = [name for name in absolute if name in absolute_features or "concern" in absolute[name]]
    numeric_features = [name for name in absolute_features if "type" not in draft.features[name]]
    directed_features = [name for name in numeric_features if "concern" in draft.features[name]]
    features = None if len(absolute_features) == len(draft.features) else absolute_features
    can_train = bool(absolute_features) and roster.minority_outcome_count >= MIN_MINORITY_OUTCOME_COUNT
    alerting_models = []
    if can_train:
        comment = "Learns from earlier students, and names those most like the ones who had the outcome."
        term_settings = {"relative": True, **LEARNER_SHARES} if roster.has_terms else {}
        settings = {
            "plugin": "scorecard",
            "features": features and learner_features,
            "params": LEARNER_PARAMS,
            **term_settings,
        }
        draft.add_table("models.risk", comment, settings)
        alerting_models.append("risk")
    if roster.student_count < MIN_STUDENT_COUNT:
        return alerting_models
    if len(directed_features) >= (2 if has_rules else 1):
        comment = "Names those furthest behind their classmates, and needs no earlier students."
        settings = _build_index_settings(draft, directed_features, roster.has_terms)
        draft.add_table("models.unusual", comment, settings | {"fallback_for": "risk" if can_train else None})
        alerting_models.append("unusual")
    elif len(numeric_features) >= 2:
        comment = "Finds unusual students for `eduwatch results unusual`, and raises no alert."
        draft.add_table(
            "models.unusual", comment, {"plugin": "density_peaks", "features": features, "alert": False}
        )
    if len(directed_features) == 1:
        comment = "Sorts students into bands, the most worrying first. Rules can read `bands.band`."
        draft.add_table("models.bands", comment, {"plugin": "fisher", "features": directed_features})
    elif len(absolute_features) >= 2:
        comment = "Sorts students into groups, the most worrying first. Rules can read `groups.cluster`."
        draft.add_table("models.groups", comment, {"plugin": "kprototypes", "features": features})
    return alerting_models


def _build_index_settings(draft: Draft, features: list[str], has_terms: bool) -> SettingsTable:
    """Return the settings of a `risk_index` on `features`, in which each input has a total weight of 1.

    Roster columns are background, and are left out where sources provide at least two features.
    """
    inputs = {name: _get_input_key(draft, name) for name in features}
    measured_inputs = {name: key for name, key in inputs.items() if key[0] != ROSTER}
    inputs = measured_inputs if len(measured_inputs) >= 2 else inputs
    feature_counts = Counter(inputs.values())
    weights = {
        name: round(1 / feature_counts[key], 2) for name, key in inputs.items() if feature_counts[key] > 1
    }
    return {
        "plugin": "risk_index",
        "features": list(inputs),
        "params": {"weights": weights} if weights else None,
        **(INDEX_SHARES if has_terms else {"share": INDEX_SHARE_WITHOUT_TERMS}),
    }


def _get_input_key(draft: Draft, name: str) -> tuple[object, ...]:
    """Return the source, column and row filter of the feature `name`, or of its formula's first input."""
    feature = draft.features[name]
    if "formula" in feature:
        return _get_input_key(draft, min(parse(feature["formula"]).names))
    return feature["source"], feature.get("column"), feature.get("where")
