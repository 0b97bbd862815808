"""The kind `tree-rule`: learned rules, which are stored as data and applied outside the worker."""

import inspect
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from eduwatch.api.algorithms import RuleLearner
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds.base import AlgorithmKind, EncodedResult
from eduwatch.api.kinds.columns import require_finite, require_unit_interval
from eduwatch.api.rule import Rule
from eduwatch.api.rule_validation import validate_rule_set
from eduwatch.api.ruleset import Points, RuleSet
from eduwatch.api.tree import Fork, Tree
from eduwatch.errors import Problem
from eduwatch.formatting import to_json_value

# The worker calls the first itself, and only a notebook calls the second.
_OVERRIDABLE_METHODS = ("to_dict", "_repr_html_")

_TEMPLATE = '''\
from pydantic import Field

import eduwatch


class $title(eduwatch.RuleLearner):
    """Learns a rule for each feature: the end of its range where the outcome is more common."""

    name = "$name"

    tail: float = Field(default=0.1, gt=0, lt=1)
    """The share of students at either end of a feature's range."""

    def fit(self, data: eduwatch.Dataset) -> eduwatch.RuleSet:
        # data.frame holds earlier students, and data.target is True for those who met the outcome.
        if not data.target.isin([True, False]).all():
            raise eduwatch.Skip("The target must be yes or no.")
        rates = {}
        for feature, values in data.numeric.items():
            low, high = values.quantile([self.tail, 1 - self.tail], interpolation="nearest")
            for sign, limit, rows in [("<", low, values < low), (">", high, values > high)]:
                if rows.any() and (rate := data.target[rows].mean()) > data.target.mean():
                    rates[f"{eduwatch.quote_name(feature)} {sign} {eduwatch.literal(limit)}"] = rate
        # The first matching rule applies, so sort by descending outcome rate.
        return eduwatch.RuleSet.from_conditions(sorted(rates, key=rates.get, reverse=True), data)


@eduwatch.hookimpl
def register_algorithms():
    return [$title]
'''


def _encode_result(result: RuleSet, frame: pd.DataFrame) -> EncodedResult:
    if not all(isinstance(rule, Rule) for rule in (*result.rules, result.otherwise)):
        raise Problem("A rule set holds eduwatch.Rule objects; for text, use RuleSet.from_conditions.")
    _check_serializable(result)
    return {"rules": to_jsonable_python(result.to_dict(), fallback=to_json_value)}, pd.DataFrame()


def _decode_result(
    header: dict[str, Any], columns: pd.DataFrame, data: Dataset
) -> tuple[RuleSet, pd.DataFrame]:
    rule_set, frame = RuleSet.from_dict(header["rules"]), data.frame
    validate_rule_set(rule_set, frame)
    outputs = pd.DataFrame({"probability": rule_set.probability(frame), "rule": rule_set.match(frame)})
    probability = require_finite(outputs, "probability", "give every rule a probability")
    require_unit_interval(probability, "probability")
    return rule_set, outputs


def _check_serializable(rule_set: RuleSet) -> None:
    """Raise `Problem` if `rule_set` has behaviour that would be lost, since only its fields are stored."""
    parts: list[tuple[object, type]] = [(rule_set, RuleSet)]
    if rule_set.points is not None:
        parts.append((rule_set.points, Points))
    if rule_set.tree is not None:
        parts += [(rule_set.tree, Tree), *((fork, Fork) for fork in getattr(rule_set.tree, "forks", ()))]
    for part, base_class in parts:
        class_name, base_name = type(part).__name__, base_class.__name__
        if not isinstance(part, base_class):
            raise Problem(f"The rule set holds a {class_name}; give an eduwatch.{base_name}.")
        if overrides := _find_overrides(part, base_class):
            raise Problem(
                f"{class_name} overrides {', '.join(overrides)} of {base_name}. A rule set is stored as data"
                " and applied without the plugin's code, so the override would be ignored;"
                " express the model in rules, points or tree."
            )


def _find_overrides(instance: object, base_class: type) -> list[str]:
    """Return the methods of `base_class` that `instance` replaces, except those in `_OVERRIDABLE_METHODS`."""
    return [
        name
        for name, method in vars(base_class).items()
        if inspect.isfunction(method)
        and not name.startswith("__")
        and name not in _OVERRIDABLE_METHODS
        and inspect.getattr_static(instance, name) is not method
    ]


KIND = AlgorithmKind(
    RuleLearner,
    RuleSet,
    _encode_result,
    _decode_result,
    _TEMPLATE,
    class_suffix="Learner",
    outputs={"probability": "float", "rule": "Int64"},
    is_supervised=True,
    alert_selection="top_share",
)
