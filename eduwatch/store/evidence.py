"""The evidence of an alert as language-independent data, and its JSON encoding."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from eduwatch.config.behaviours import Behaviour
from eduwatch.formatting import escape_braces

REFERRAL_CATEGORIES = ("attendance", "coursework", "wellbeing", "other")


class FeatureComparison(NamedTuple):
    """A student's `value` of the feature `label`, compared with the cohort. The fields are JSON keys."""

    label: str
    value: Any = None
    median: float | None = None
    is_share: bool = False
    """Whether `value` and `median` are fractions, which are displayed as percentages."""
    percent_above: int | None = None
    """For a relative feature, the percentage of classmates with a higher value."""
    percent_below: int | None = None
    course: str | None = None
    """For a per-course feature, the course whose students are the classmates."""
    behaviour: Behaviour | None = None
    """What the feature measures, if it is known."""
    window: int | None = None
    """For a `behaviour`, the number of days that it is measured over."""
    item: str | None = None
    """For missing work, the title of the latest piece."""
    item_course: str | None = None
    due: str | None = None
    """The ISO deadline of `item`."""
    has_no_rows: bool = False
    """Whether a `days_since` feature has had no row for the student since the cohort started."""


class RowWatermark(NamedTuple):
    """The count of source rows that support a condition, their last ISO date, and the count on it."""

    row_count: int
    last_day: str = ""
    last_day_row_count: int = 0


class RiskEstimate(NamedTuple):
    """The `probability` of the outcome that the learner `model` gives a student."""

    model: str
    probability: float


class ReferralEvidence(NamedTuple):
    """One referral, made on the ISO calendar date `day`. `course` is the one that `author` teaches, or ""."""

    author: str
    day: str
    category: str
    note: str
    course: str


class Evidence(NamedTuple):
    """Why an origin matched a student. `alerts.evidence_text` renders it."""

    comparisons: Mapping[str, FeatureComparison | str]
    """By feature name, the most relevant first. Version 0.1.0 stored each as a rendered sentence."""
    values: Mapping[str, Any]
    """The value of each name that `condition` reads."""
    condition: str = ""
    message_template: str = ""
    """The `then` of a written rule; empty for a model."""
    message_features: Sequence[str] = ()
    """The features in `comparisons` whose values the templates already state."""
    action_template: str = ""
    outcome_rates: Sequence[int] = ()
    """The percentage of earlier students who had the outcome: among similar students, and overall."""
    urgent: bool = False
    placeholder_values: Mapping[str, Any] = {}
    placeholder_formats: Mapping[str, str] = {}
    """For each placeholder that is displayed as one, "share" or "date"."""
    watermarks: Mapping[str, RowWatermark] = {}
    """For an urgent rule, by feature name."""
    risk: RiskEstimate | None = None
    referrals: Sequence[ReferralEvidence] = ()
    """Newest first."""

    @property
    def is_from_rule(self) -> bool:
        """Whether a person wrote the reason, in a rule or a referral."""
        return bool(self.message_template or self.referrals)


# The JSON keys are part of sealed rows, so they must not change.
JSON_KEYS = {
    "comparisons": "facts",
    "values": "values",
    "condition": "condition",
    "message_template": "seen",
    "message_features": "said",
    "action_template": "action",
    "outcome_rates": "fared",
    "urgent": "urgent",
    "placeholder_values": "placeholders",
    "placeholder_formats": "formats",
    "watermarks": "watermarks",
    "risk": "risk",
    "referrals": "referrals",
}
_EMPTY_COMPARISON = FeatureComparison("")


def to_json_object(evidence: Evidence) -> dict[str, Any]:
    """Map the fields of `evidence` to their JSON keys, omitting optional fields that are empty."""
    return {
        JSON_KEYS[field]: value
        for field, value in zip(Evidence._fields, evidence, strict=True)
        if value or field not in Evidence._field_defaults
    }


def encode_evidence(evidence: Evidence) -> str:
    """Encode `evidence` as JSON for the column `evidence`."""
    stored = to_json_object(evidence)
    stored["facts"] = {
        name: _encode_comparison(comparison) for name, comparison in evidence.comparisons.items()
    }
    if evidence.is_from_rule:
        stored["placeholders"] = evidence.placeholder_values
    return to_json(stored).decode()


def _encode_comparison(comparison: FeatureComparison | str) -> dict[str, Any] | str:
    if isinstance(comparison, str):
        return comparison
    fields = zip(FeatureComparison._fields, comparison, _EMPTY_COMPARISON, strict=True)
    return {key: value for key, value, default in fields if value is not default or key == "label"}


def decode_evidence(evidence_json: str) -> Evidence:
    """Decode a value of the column `evidence`, as this version or version 0.1.0 wrote it."""
    stored = json.loads(evidence_json)
    stored["facts"] = {
        name: comparison if isinstance(comparison, str) else FeatureComparison(**comparison)
        for name, comparison in stored["facts"].items()
    }
    stored["watermarks"] = {name: RowWatermark(*row) for name, row in stored.get("watermarks", {}).items()}
    stored["risk"] = RiskEstimate(*stored["risk"]) if "risk" in stored else None
    stored["referrals"] = tuple(map(ReferralEvidence._make, stored.get("referrals", ())))
    if "placeholders" not in stored:  # Version 0.1.0 stored the templates already filled in.
        stored |= {key: escape_braces(stored[key]) for key in ("seen", "action") if key in stored}
    return Evidence(**{field: stored[key] for field, key in JSON_KEYS.items() if key in stored})
